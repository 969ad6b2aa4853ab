"""The benchmark's jobs, done by the peers.

    python peers.py stdlib|torch

Prints {job: {peer: median microseconds}} as JSON. There are two runs so that the
standard library's pools are timed in a process that has not imported torch.
"""

import concurrent.futures
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

Figures = dict[str, dict[str, float]]

WORKERS = 2
TASKS = list(range(10_000))
FLOATS_PER_PAGE = 1024
WARM_UP_SENDS = 2


def median_us(runs: int, job: Callable[[], object], expected: object) -> float:
    """Times `job` after one run to warm up, and checks what each run returns."""
    seconds = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
        if result != expected:
            raise RuntimeError(f"{job} gave a wrong result")
    return statistics.median(seconds[1:]) * 1e6


def identity(value: int) -> int:
    return value


def launch_us(method: str) -> float:
    script = Path(__file__).with_name("launch_peer.py")
    lines = subprocess.check_output([sys.executable, script, method, "31"]).split()
    # The first launch also starts the forkserver.
    return statistics.median(map(float, lines[1:]))


def time_executor(name: str, executor: Any, figures: Figures) -> None:
    with executor:
        figures["round_trip"][name] = median_us(
            1000, lambda: executor.submit(identity, 7).result(), 7
        )
        figures["tiny_tasks"][name] = median_us(
            1, lambda: list(executor.map(identity, TASKS)), TASKS
        )


def time_stdlib(figures: Figures) -> None:
    import loky

    for method in ("fork", "spawn", "forkserver"):
        figures[f"launch_{method}"]["CPython"] = launch_us(method)
    with multiprocessing.Pool(WORKERS) as pool:
        figures["round_trip"]["Pool.apply"] = median_us(
            2000, lambda: pool.apply(identity, (7,)), 7
        )
        figures["tiny_tasks"]["Pool.map, chunksize=1"] = median_us(
            3, lambda: pool.map(identity, TASKS, chunksize=1), TASKS
        )
        figures["tiny_tasks_chunked"]["Pool.map, default chunks"] = median_us(
            9, lambda: pool.map(identity, TASKS), TASKS
        )
    futures = concurrent.futures.ProcessPoolExecutor(WORKERS)
    time_executor("concurrent.futures", futures, figures)
    time_executor("loky", loky.ProcessPoolExecutor(WORKERS), figures)


def sum_samples(connection: Any) -> None:
    """Replies with the sum of every `step`th element of each tensor."""
    while (request := connection.recv()) is not None:
        tensors, step = request
        if len(tensors[0]) <= step:
            connection.send(sum(float(tensor[0]) for tensor in tensors))
        else:
            connection.send(sum(float(tensor[::step].sum()) for tensor in tensors))
        del request, tensors


def time_sends(strategy: str, figures: Figures) -> None:
    import numpy
    import torch
    import torch.multiprocessing

    torch.multiprocessing.set_sharing_strategy(strategy)
    context: Any = torch.multiprocessing.get_context("fork")
    near, far = context.Pipe()
    reader = context.Process(target=sum_samples, args=(far,))
    reader.start()

    def time_each(
        runs: int, make: Callable[[], list[Any]], step: int, expected: int
    ) -> float:
        """As in tine_jobs.cc, each message is made and freed off the clock."""
        seconds = []
        for _ in range(WARM_UP_SENDS + runs):
            message = make()
            start = time.perf_counter()
            near.send((message, step))
            reply = near.recv()
            seconds.append(time.perf_counter() - start)
            if reply != expected:
                raise RuntimeError(f"A send gave {reply}, not {expected}")
            del message
        return statistics.median(seconds[WARM_UP_SENDS:]) * 1e6

    def new_shared() -> list[Any]:
        return [torch.ones(16 << 20).share_memory_()]

    name = f"PyTorch, {strategy}"
    shared = new_shared()
    figures["new_shared_tensor"][name] = time_each(11, new_shared, 16 << 20, 1)
    figures["shared_tensor"][name] = time_each(300, lambda: shared, 16 << 20, 1)
    figures["private_tensor"][name] = time_each(
        15, lambda: [torch.ones(4 << 20)], FLOATS_PER_PAGE, 4096
    )
    figures["private_tensor"]["NumPy, pickled"] = time_each(
        7, lambda: [numpy.ones(4 << 20, numpy.float32)], FLOATS_PER_PAGE, 4096
    )
    figures["small_tensors"][name] = time_each(
        3, lambda: [torch.ones(256) for _ in range(200)], FLOATS_PER_PAGE, 200
    )
    figures["small_arrays"]["NumPy, pickled"] = time_each(
        50,
        lambda: [numpy.ones(256, numpy.float32) for _ in range(200)],
        FLOATS_PER_PAGE,
        200,
    )
    near.send(None)
    reader.join()


def time_loader(figures: Figures) -> None:
    import torch

    images: Any = torch.ones(1, 3, 224, 224).expand(2048, 3, 224, 224)
    loader = torch.utils.data.DataLoader(
        images, batch_size=32, num_workers=WORKERS, persistent_workers=True
    )
    figures["loader"]["DataLoader"] = median_us(
        3, lambda: sum(float(batch[:, 0, 0, 0].sum()) for batch in loader), 2048
    )


def time_sru(figures: Figures) -> None:
    import sru
    import torch

    model = sru.SRU(512, 512, num_layers=2).eval()
    inputs = torch.randn(128, 32, 512)
    # Without no_grad, the package falls back to a loop in Python.
    with torch.no_grad():
        figures["sru"]["sru"] = median_us(
            7, lambda: bool(model(inputs)[0][-1, -1, -1].isfinite()), True
        )


def time_torch(figures: Figures) -> None:
    import torch

    torch.set_num_threads(1)
    time_sends("file_descriptor", figures)
    time_loader(figures)
    time_sends("file_system", figures)
    time_sru(figures)


def main() -> None:
    figures: Figures = defaultdict(dict)
    {"stdlib": time_stdlib, "torch": time_torch}[sys.argv[1]](figures)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
