"""Works out how Clang should compile each C++ file; writes compile_commands.json.

Definitions and other projects' folders come from Bazel. In place of its include
folder for each target there is one link, `tine`, to the root, so that the flags
serve headers too, and nothing but generated headers need be built.
"""

import json
import re
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tree import PROGRAMS, ROOT, all_files, output_of

CLANG = str(PROGRAMS / "clang++-22")
SUFFIXES = (".cc", ".h", ".cu")

_BAZEL = ROOT / "tools/bazel"
_ENVIRONMENT = ROOT / "tools/environment"


@dataclass(frozen=True)
class OptionalLibrary:
    title: str
    environment: str
    # A regular expression for the start of its headers' names.
    headers: str
    folders: tuple[str, ...] = ("include",)


_OPTIONAL_LIBRARIES = (
    OptionalLibrary("Apache Arrow", "arrow", "(arrow|parquet)/"),
    OptionalLibrary("Boost and ZeroMQ", "message_peers", "(boost/|zmq)"),
    OptionalLibrary("ICU", "icu", "unicode/"),
    OptionalLibrary(
        "ONNX Runtime",
        "onnxruntime",
        "onnxruntime_",
        ("include/onnxruntime/core/session",),
    ),
    OptionalLibrary(
        "libtorch",
        "torch",
        "(torch|ATen|c10)/",
        ("include", "include/torch/csrc/api/include"),
    ),
)


def is_test(file: str) -> bool:
    return file.startswith("tests/")


def _if_installed(environment: str) -> str:
    if not (ROOT / f"tools/environments/{environment}.txt").exists():
        return ""
    return output_of(_ENVIRONMENT, "--if-installed", environment)


def _link(link: Path, target: Path) -> str:
    link.parent.mkdir(parents=True, exist_ok=True)
    if link.resolve() != target.resolve():
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    return str(link.parent)


def _bazel_arguments() -> dict[str, list[str]]:
    """Builds the generated headers, and returns each source's GCC arguments."""
    headers = output_of(
        _BAZEL, "query", r'filter("\.(h|inc)$", kind("generated file", //...))'
    )
    output_of(_BAZEL, "build", *headers.split())
    # This leaves out manual targets, whose dependencies can be gigabytes.
    query = "mnemonic(CppCompile, //...)"
    graph = output_of(
        _BAZEL, "aquery", "--output=jsonproto", "--noinclude_artifacts", query
    )
    commands = (action["arguments"] for action in json.loads(graph)["actions"])
    return {command[command.index("-c") + 1]: command for command in commands}


class Database:
    """The flags of every C++ file. Making one runs Bazel."""

    def __init__(self) -> None:
        self._arguments = _bazel_arguments()
        info = output_of(_BAZEL, "info", "output_base", "bazel-bin")
        folders = dict(line.split(": ", 1) for line in info.splitlines())
        base = Path(folders["output_base"])
        build = Path(output_of(_ENVIRONMENT, "build"))
        target = output_of(build / "bin/gcc", "-dumpmachine")
        libgcc = (
            Path(output_of(build / "bin/gcc", "-print-libgcc-file-name"))
            .resolve()
            .parent
        )

        # What does not depend on where the tree is.
        self.toolchain_flags = [
            "-std=c++20",
            "-DNDEBUG",
            "-Wall",
            "-Wextra",
            f"--sysroot={build / target / 'sysroot'}",
            "-nostdinc++",
            *(
                f"-isystem{libgcc}/include/c++/{part}"
                for part in ("", target, "backward")
            ),
            f"-isystem{build}/include",
        ]
        self.include_root = _link(base / "lint/source/tine", ROOT)
        generated = _link(base / "lint/generated/tine", Path(folders["bazel-bin"]))
        external = {
            value
            for command in self._arguments.values()
            for flag, value in pairwise(command)
            if flag == "-isystem" and value.startswith("external/")
        }
        self._includes = [
            f"-iquote{ROOT}",
            f"-I{self.include_root}",
            f"-isystem{generated}",
            f"-isystem{generated}/tine",
            *(f"-isystem{base / folder}" for folder in sorted(external)),
        ]
        # Paths that differ between two copies of the same tree.
        self.local_paths = [str(base), str(ROOT)]

        self.absent_libraries: list[OptionalLibrary] = []
        for library in _OPTIONAL_LIBRARIES:
            if prefix := _if_installed(library.environment):
                self._includes += (f"-idirafter{prefix}/{f}" for f in library.folders)
            else:
                self.absent_libraries.append(library)
        toolkit = base / "external/tine_cuda/defs.bzl"
        found = re.search(
            'CUDA_ROOT = "(.*)"', toolkit.read_text() if toolkit.exists() else ""
        )
        self.cuda = found[1] if found else ""

    def command(self, file: str) -> list[str]:
        definitions = [
            flag
            for flag in self._arguments.get(file, [])
            if flag.startswith("-D") and not flag.startswith(("-D_", "-DNDEBUG"))
        ]
        if file.endswith(".cu"):
            language = [
                "-xcuda",
                "--cuda-host-only",
                f"--cuda-path={self.cuda}",
                "-nocudalib",
            ]
            language.append("-Wno-unknown-cuda-version")
        else:
            language = ["-xc++-header" if file.endswith(".h") else "-xc++"]
        level = "-O0" if is_test(file) else "-O2"
        # A project of its own, whose folders come before tine's of the same name.
        consumer = "tests/consumer/"
        own = [f"-iquote{ROOT / consumer}", "-DLINTING"] * file.startswith(consumer)
        flags = [
            *self.toolchain_flags,
            level,
            *own,
            *self._includes,
            *definitions,
            *language,
        ]
        return [CLANG, *flags, "-c", str(ROOT / file)]

    def write(self, files: list[str], path: Path) -> None:
        entries = [
            {
                "directory": str(ROOT),
                "file": str(ROOT / file),
                "arguments": self.command(file),
            }
            for file in files
        ]
        path.write_text(json.dumps(entries, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit("usage: tools/compile_commands")
    sources = [file for file in all_files() if file.endswith(SUFFIXES)]
    Database().write(sources, ROOT / "compile_commands.json")
