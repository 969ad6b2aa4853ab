"""Launches and joins children in CPython, and prints each one's microseconds.

    python launch_peer.py fork|spawn|forkserver COUNT

A script of its own, since a spawned child imports the main script again, and a
forked one copies the page tables of all that its parent has imported.
"""

import multiprocessing
import sys
import time

# What a forkserver's child would otherwise import at each launch.
PRELOAD = ["multiprocessing.popen_forkserver", "pkgutil", "runpy"]


def main() -> None:
    multiprocessing.set_start_method(sys.argv[1])
    multiprocessing.set_forkserver_preload(PRELOAD)
    for _ in range(int(sys.argv[2])):
        start = time.perf_counter()
        # The result travels as the exit code, which is the cheapest way it can.
        process = multiprocessing.Process(target=sys.exit, args=(7,))
        process.start()
        process.join()
        seconds = time.perf_counter() - start
        if process.exitcode != 7:
            sys.exit(f"A child exited with {process.exitcode}")
        print(seconds * 1e6)


if __name__ == "__main__":
    main()
