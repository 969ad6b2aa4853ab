"""Writes the .npz files in npz/. Run it in this folder, with NumPy installed."""

import io
import warnings
import zipfile
from unittest import mock

import numpy as np

# The first element of each array is the number that the tests' job scales.
ARRAYS = {
    "a": np.array([1], dtype=np.int32),
    "b.c": np.full(300, 2, dtype=">i4"),
    "sub/é": np.asfortranarray(np.full((2, 3), 3, dtype=np.int32)),
}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def number(value):
    return npy(np.array([value], dtype=np.int32))


class Pipe(io.BytesIO):
    """Makes zipfile put each member's sizes after its bytes."""

    def seek(self, *_):
        raise OSError


np.savez("npz/stored.npz", **ARRAYS)
np.savez_compressed("npz/compressed.npz", **ARRAYS)
np.savez_compressed("npz/changed.npz", **{**ARRAYS, "a": np.array([4], dtype=np.int32)})
np.savez("npz/empty.npz")

# Has the 64-bit records of a file that is over 4 GiB.
with mock.patch("zipfile.ZIP64_LIMIT", 0):
    np.savez_compressed("npz/zip64.npz", **ARRAYS)

pipe = Pipe()
np.savez_compressed(pipe, **ARRAYS)
with open("npz/streamed.npz", "wb") as streamed:
    streamed.write(pipe.getvalue())

warnings.simplefilter("ignore")  # Of the repeated name.
with zipfile.ZipFile("npz/odd.npz", "w") as odd:
    odd.comment = b"A comment"

    def add(name, data, method=zipfile.ZIP_STORED):
        odd.writestr(zipfile.ZipInfo(name), data, method)

    add("again.npy", number(1))
    add("again.npy", number(2))
    add("UPPER.NPY", number(3))
    add("twin.npy", number(4))
    add("twin.NPY", number(5))
    add("../outside.npy", number(6))
    add("bzip2.npy", number(7), zipfile.ZIP_BZIP2)
    add("objects.npy", npy(np.array([None])))
    add("folder/", b"")
    add("__MACOSX/._again.npy", b"metadata")
    add("notes.txt", b"notes")
