"""The job of //examples:classify_images, in torch.multiprocessing.

It writes the same lines, and runs the same libtorch operators with the same
settings: folded batch norms, channels-last, inference mode, eight pictures at a time
and malloc's thresholds. Its workers decode for themselves, and are forked, as is the
default, so that they inherit one copy of the weights. It keeps no record to resume from.
"""

import argparse
import ctypes
import gc
import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.multiprocessing
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision import transforms
from torchvision.models import resnet

EXTENSIONS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png"}
PICTURES_AT_ONCE = 8
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class Worker:
    """Set in each worker."""

    model: torch.nn.Module
    preprocess: transforms.Compose
    folder: Path


def load_model(path: Path) -> torch.nn.Module:
    weights = load_file(path)
    firsts = [name for name in weights if name.endswith(".conv1.weight")]
    depths = [
        sum(name.startswith(f"layer{i}.") for name in firsts) for i in range(1, 5)
    ]
    block = (
        resnet.Bottleneck if "layer1.0.conv3.weight" in weights else resnet.BasicBlock
    )
    with torch.device("meta"):  # Skips drawing random weights.
        net = resnet.ResNet(block, depths, num_classes=len(weights["fc.bias"]))
    net.load_state_dict(weights, assign=True)
    net.eval().requires_grad_(False)
    for parent in list(net.modules()):
        children = list(parent.named_children())
        for (name, first), (norm, second) in itertools.pairwise(children):
            if isinstance(second, torch.nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(first, second))
                setattr(parent, norm, torch.nn.Identity())
    net.relu, net.maxpool = net.maxpool, net.relu  # They commute; this is less work.
    return net.to(memory_format=torch.channels_last)


def set_up(net: torch.nn.Module, flags: argparse.Namespace, threads: int) -> None:
    torch.set_num_threads(threads)
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
    Worker.model, Worker.folder = net, flags.inputs
    method = transforms.InterpolationMode(flags.interpolation)
    Worker.preprocess = transforms.Compose(
        [
            transforms.Resize(flags.resize, method),
            transforms.CenterCrop(flags.crop),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], True),
        ]
    )


def read(path: Path) -> torch.Tensor:
    with Image.open(path) as file:
        ImageOps.exif_transpose(file, in_place=True)
        picture: Image.Image = file
        if picture.mode == "I;16":  # Pillow would clip these to 255.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        return Worker.preprocess(
            picture if picture.mode == "RGB" else picture.convert("RGB")
        )


@torch.inference_mode()
def classify(names: list[str]) -> list[str]:
    lines = []
    for start in range(0, len(names), PICTURES_AT_ONCE):
        inputs = {}
        for name in names[start : start + PICTURES_AT_ONCE]:
            try:
                inputs[name] = read(Worker.folder / name)
            except OSError as error:
                print(f"Failed: {name}: {error}", file=sys.stderr)
        if not inputs:
            continue
        batch = torch.stack(list(inputs.values()))
        best = (
            Worker.model(batch.contiguous(memory_format=torch.channels_last))
            .softmax(1)
            .topk(5)
        )
        for name, classes, values in zip(
            inputs, best.indices.tolist(), best.values.tolist(), strict=True
        ):
            top = [
                {"class": c, "probability": p}
                for c, p in zip(classes, values, strict=True)
            ]
            lines.append(json.dumps({"input": name, "result": top}) + "\n")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--inputs", "--output"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--resize", type=int, default=235)
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument(
        "--interpolation", choices=["bicubic", "bilinear"], default="bicubic"
    )
    flags = parser.parse_args()

    names = sorted(
        str(path.relative_to(flags.inputs))
        for path in flags.inputs.rglob("*")
        if path.suffix.lower() in EXTENSIONS
    )
    batches = [
        names[i : i + flags.batch_size] for i in range(0, len(names), flags.batch_size)
    ]
    cpus = len(os.sched_getaffinity(0))
    workers = flags.workers or cpus
    torch.set_num_threads(1)  # No OpenMP threads before the fork.
    net = load_model(flags.model)
    gc.freeze()  # Or each worker's collector would copy the parent's pages.
    context = torch.multiprocessing.get_context("fork")
    with context.Pool(workers, set_up, (net, flags, max(cpus // workers, 1))) as pool:
        lines = [line for batch in pool.imap(classify, batches) for line in batch]
    flags.output.write_text("".join(lines))
    return 0 if len(lines) == len(names) else 2


if __name__ == "__main__":
    sys.exit(main())
