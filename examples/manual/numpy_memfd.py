"""Has a tine worker double a NumPy array in place. Usage: numpy_memfd.py PROGRAM"""

import ctypes
import mmap
import os
import subprocess
import sys

import numpy as np

MFD_CLOEXEC = 1
MFD_ALLOW_SEALING = 2


def main(program: str) -> None:
    # The same as os.memfd_create, which conda's builds of Python lack.
    fd = ctypes.CDLL(None).memfd_create(b"array", MFD_CLOEXEC | MFD_ALLOW_SEALING)
    os.ftruncate(fd, 2 * 3 * 4)
    array = np.ndarray((2, 3), np.float32, mmap.mmap(fd, 0))
    array[:] = [[1, 2, 3], [4, 5, 6]]
    subprocess.run([program, str(fd), "2", "3"], pass_fds=[fd], check=True)
    print(array.tolist())  # [[2.0, 4.0, 6.0], [8.0, 10.0, 12.0]]


if __name__ == "__main__":
    main(sys.argv[1])
