"""The job of jpeg_jobs.cc, in PyTorch's DataLoader, with each of two decoders.

    python jpeg_peer.py FOLDER

Prints {peer: [median microseconds, checksum]} as JSON.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from peers import WORKERS, median_us
from PIL import Image
from torchvision import io, transforms
from torchvision.transforms import v2

BICUBIC = transforms.InterpolationMode.BICUBIC
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PILLOW_STEPS = transforms.Compose(
    [
        transforms.Resize(235, BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, DEVIATION, inplace=True),
    ]
)
TENSOR_STEPS = v2.Compose(
    [
        v2.Resize(235, BICUBIC),
        v2.CenterCrop(224),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, DEVIATION, inplace=True),
    ]
)


def with_pillow(path: Path) -> torch.Tensor:
    with Image.open(path) as picture:
        return PILLOW_STEPS(picture)


def with_torchvision(path: Path) -> torch.Tensor:
    return TENSOR_STEPS(io.decode_image(str(path)))


class Photos:
    def __init__(self, folder: Path, read: Callable[[Path], torch.Tensor]) -> None:
        self.paths, self.read = sorted(folder.iterdir()), read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.read(self.paths[index])


def measure(photos: Photos) -> tuple[float, float]:
    loader = torch.utils.data.DataLoader(
        photos, batch_size=32, num_workers=WORKERS, persistent_workers=True
    )

    def checksum() -> float:
        """The mean of the first red value of every photo."""
        return sum(float(batch[:, 0, 0, 0].sum()) for batch in loader) / len(photos)

    first = checksum()
    return median_us(5, checksum, first), first


def main() -> None:
    torch.set_num_threads(1)
    readers = {"Pillow": with_pillow, "torchvision.io": with_torchvision}
    figures = {
        name: measure(Photos(Path(sys.argv[1]), read)) for name, read in readers.items()
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
