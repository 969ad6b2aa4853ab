"""Writes pictures/, with what Pillow and torchvision make of each picture.

"$(tools/environment models)/bin/python" tests/examples/vision/make_pictures.py
"""

import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin
from safetensors.numpy import save_file
from torchvision import transforms

FOLDER = Path(__file__).parent / "pictures"
RANDOM = np.random.default_rng(1)


def blotches(width: int, height: int) -> Image.Image:
    coarse = RANDOM.integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST)


def write_interlaced_16_bit(path: Path, samples: np.ndarray) -> None:
    """Pillow reads this kind of PNG, but does not write it."""
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4)]
    passes += [(0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rows = [row for x, y, dx, dy in passes for row in samples[y::dy, x::dx]]
    pixels = b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows)
    header = struct.pack(">II5B", samples.shape[1], samples.shape[0], 16, 2, 0, 0, 1)
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(pixels), b"IEND"):
        data += struct.pack(">I", len(chunk) - 4) + chunk
        data += struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(data)


def write_pictures() -> None:
    base = blotches(13, 9)
    base.save(FOLDER / "rgb.jpg")
    base.save(FOLDER / "progressive.JPEG", progressive=True)
    base.convert("L").save(FOLDER / "grey.jpg")
    inks = base.convert("CMYK").split()[:3]
    Image.merge("CMYK", [*inks, blotches(13, 9).convert("L")]).save(FOLDER / "cmyk.jpg")
    base.save(FOLDER / "png_inside.jpg", "PNG")
    for mode in ("1", "L", "LA"):
        base.convert(mode).save(FOLDER / f"mode_{mode}.png")
    base.quantize(11).save(FOLDER / "palette.PNG", transparency=3)
    Image.merge("RGBA", [*base.split(), base.convert("L")]).save(FOLDER / "rgba.png")
    deep = RANDOM.integers(0, 65536, (9, 13, 3), dtype=np.uint16)
    Image.fromarray(deep[..., 0]).save(FOLDER / "grey16.png")
    write_interlaced_16_bit(FOLDER / "rgb16.png", deep)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<" if orientation % 3 else ">"
        exif[0x010F] = "A maker's name comes first"
        exif[0x0112] = orientation
        suffix = "jpg" if orientation in (3, 6) else "png"
        base.save(FOLDER / f"turned{orientation}.{suffix}", exif=exif)
    blotches(91, 40).save(FOLDER / "wide.png")
    blotches(37, 62).save(FOLDER / "tall.png")
    blotches(1, 1).save(FOLDER / "dot.png")


def write_other_orientations() -> None:
    """The places besides an EXIF block where programs record the orientation."""
    base = blotches(13, 9)

    def exif(tags: dict[int, object]) -> bytes:
        block = Image.Exif()
        block.update(tags)
        return block.tobytes()

    def raw_profile(block: bytes) -> str:
        return f"\nexif\n{len(block):8}\n" + block.hex("\n", -36) + "\n"

    def save_png(name: str, texts: dict[str, str], **options: object) -> None:
        info = PngImagePlugin.PngInfo()
        for keyword, text in texts.items():
            add = info.add_itxt if keyword.startswith("XML") else info.add_text
            add(keyword, text, zip=True)
        base.save(FOLDER / name, pnginfo=info, **options)

    attribute = b'<rdf:Description tiff:Orientation="6"/>'
    element = "<tiff:Orientation>8</tiff:Orientation>"
    maker = {0x010F: "A name that is long enough to need a second line"}
    base.save(FOLDER / "xmp.jpg", xmp=attribute)
    base.save(FOLDER / "xmp_beside_exif.jpg", xmp=element.encode(), exif=exif(maker))
    base.save(FOLDER / "xmp_overruled.jpg", xmp=attribute, exif=exif({0x0112: 1}))
    save_png("xmp.png", {"XML:com.adobe.xmp": element})
    profile = {"Raw profile type exif": raw_profile(exif(maker | {0x0112: 6}))}
    save_png("raw_profile.png", profile | {"XML:com.adobe.xmp": element})
    save_png("raw_profile_overruled.png", profile, exif=exif({0x0112: 3}))


def upright_rgb(path: Path) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode == "I;16":  # Pillow would clip these to 255.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture.convert("RGB")


def preprocess(
    picture: Image.Image, resize: int, crop: int, interpolation: str
) -> np.ndarray:
    steps = [
        transforms.Resize(resize, transforms.InterpolationMode(interpolation)),
        transforms.CenterCrop(crop),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    return transforms.Compose(steps)(picture).permute(1, 2, 0).contiguous().numpy()


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    write_pictures()
    write_other_orientations()
    paths = [path for path in FOLDER.iterdir() if path.suffix != ".safetensors"]
    pictures = {path.name: upright_rgb(path) for path in paths}
    decoded = {name: np.asarray(picture) for name, picture in pictures.items()}
    save_file(decoded, FOLDER / "decoded.safetensors")
    inputs = {
        f"{name} 15 12 {method}": preprocess(pictures[name], 15, 12, method)
        for name in ("wide.png", "tall.png", "dot.png", "turned6.jpg")
        for method in ("bicubic", "bilinear")
    }
    inputs["wide.png 40 37 bicubic"] = preprocess(
        pictures["wide.png"], 40, 37, "bicubic"
    )
    save_file(inputs, FOLDER / "preprocessed.safetensors")


if __name__ == "__main__":
    main()
