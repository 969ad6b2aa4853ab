"""torch.multiprocessing's side of the GPU benchmark.

It takes the steps of handovers.h and of torch_jobs.cc's CountCopies, and prints
lines of "NAME VALUE" for report.awk. With --small it uses small CPU tensors, to
try the script on a machine with no GPU.
"""

import argparse
import gc
import shutil
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.multiprocessing
from torch import nn

ALLOCATIONS = 5
REPEATS = 20
SMALL_TENSORS = 200
SMALL_COUNT = 256
WORKERS = 4
PATIENCE_SECONDS = 60


def now_in_microseconds() -> float:
    return time.monotonic_ns() / 1e3


def release_idle_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()


class Child:
    """A spawned process that runs `serve` on its end of a pipe."""

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        context = torch.multiprocessing.get_context("spawn")
        # A pipe is PyTorch's quickest way: a Queue adds a thread.
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def exchange(self, message: object) -> Any:
        self.pipe.send(message)
        if not self.pipe.poll(PATIENCE_SECONDS):
            raise TimeoutError("A child did not answer")
        return self.pipe.recv()

    def close(self) -> None:
        self.pipe.close()
        self.process.join(PATIENCE_SECONDS)


def consume(parent: Connection) -> None:
    """An empty message asks it to give up all that it has cached."""
    while True:
        try:
            message = parent.recv()
        except EOFError:
            return
        arrived = now_in_microseconds()
        value = 0
        if message:
            value = message[-1][-1].item()
        else:
            release_idle_memory()
        read = now_in_microseconds()
        del message
        parent.send((arrived, read, value))


def time_handovers(device: torch.device) -> None:
    consumer = Child(consume)
    reads: list[float] = []

    def allocate(tensors: int, count: int) -> list[torch.Tensor]:
        return [
            torch.empty(count, dtype=torch.int32, device=device) for _ in range(tensors)
        ]

    def hand_over(message: list[torch.Tensor]) -> float:
        mark = len(reads) + 1
        message[-1][-1].fill_(mark)
        if device.type == "cuda":
            torch.cuda.synchronize()
        start = now_in_microseconds()
        arrived, read, value = consumer.exchange(message)
        if value != mark:
            raise RuntimeError("Wrong data arrived")
        reads.append(read - arrived)
        return float(arrived - start)

    def forget_everything() -> None:
        consumer.exchange([])
        release_idle_memory()

    hand_over(allocate(1, 1))  # Starts CUDA on both sides.
    first: list[float] = []
    repeated: list[float] = []
    for _ in range(ALLOCATIONS):
        forget_everything()
        large = allocate(1, 1 << (28 if device.type == "cuda" else 20))
        first.append(hand_over(large))
        repeated.extend([hand_over(large) for _ in range(REPEATS)])
        del large
    forget_everything()
    many = [hand_over(allocate(SMALL_TENSORS, SMALL_COUNT)) for _ in range(REPEATS + 1)]
    consumer.close()
    for name, times in (
        ("first", first),
        ("repeated", repeated),
        ("many", many),
        ("read", reads),
    ):
        print(f"python_{name}_us", statistics.median_high(times), flush=True)


def layer(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            layer(inputs, width, 1),
            nn.ReLU(),
            layer(width, width, 3, stride),
            nn.ReLU(),
            layer(width, 4 * width, 1),
        )
        fits = inputs == 4 * width
        self.shortcut = nn.Identity() if fits else layer(inputs, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.path(x) + self.shortcut(x))


def resnet50() -> nn.Module:
    """With torchvision's shapes, so that the host needs no torchvision."""
    net = nn.Sequential(layer(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    channels = 64
    for blocks, width in (3, 64), (4, 128), (6, 256), (3, 512):
        for index in range(blocks):
            net.append(Block(channels, width, 2 if index == 0 and width > 64 else 1))
            channels = 4 * width
    net.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)])
    return net.eval().requires_grad_(False)


def run_model(model: nn.Module) -> list[float]:
    device = next(model.parameters()).device
    side = 224 if device.type == "cuda" else 32
    output: list[float] = model(torch.ones(1, 3, side, side, device=device))[0].tolist()
    return output


def keep_and_run(parent: Connection) -> None:
    """Takes a model, which it keeps and runs; or whether to drop that, and tidies up."""
    kept: list[nn.Module] = []
    while True:
        try:
            message = parent.recv()
        except EOFError:
            return
        if isinstance(message, nn.Module):
            kept.append(message)
            parent.send(run_model(message))
        else:
            if message:
                kept.clear()
            release_idle_memory()
            parent.send(None)


def free_bytes(workers: list[Child], device: torch.device, forget: bool) -> int:
    """The free memory with nothing kept for reuse, once it holds still."""
    last = 0
    for _ in range(100):
        for worker in workers:
            worker.exchange(forget)
        release_idle_memory()
        on_gpu = device.type == "cuda"
        now = (
            torch.cuda.mem_get_info(device)[0]
            if on_gpu
            else shutil.disk_usage("/dev/shm").free
        )
        if now == last:
            return int(now)
        last = now
        time.sleep(0.2)
    raise RuntimeError("The free memory keeps changing")


def count_copies(device: torch.device) -> None:
    workers = [Child(keep_and_run) for _ in range(WORKERS)]
    model = resnet50().to(device)
    sizes = [weight.nbytes for weight in model.state_dict().values()]
    print("python_resnet_tensors", len(sizes))
    print("python_resnet_bytes", sum(sizes))
    expected = torch.tensor(run_model(model))
    for worker in workers:
        if not torch.tensor(worker.exchange(model)).allclose(expected, 1e-2, 1e-3):
            raise RuntimeError("A worker's output differs from the parent's")
    held = free_bytes(workers, device, forget=False)
    del model
    copies = (free_bytes(workers, device, forget=True) - held) / sum(sizes)
    for worker in workers:
        worker.close()
    print("python_resnet_copies", copies, flush=True)


def main() -> None:
    jobs = {"handovers": time_handovers, "resnet": count_copies}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    jobs[arguments.job](torch.device("cpu" if arguments.small else "cuda:0"))


if __name__ == "__main__":
    main()
