"""The two checks that compile: clang-tidy, and that headers stand alone.

Outside tests/, neither uses tools/precompiled.h, so they find the missing
#include that it hides from the build.

A file's findings are kept under a digest of the command and of everything that
the file includes, so a second run checks only what a change can affect.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from database import CLANG, SUFFIXES, Database, is_test
from tree import CACHE, PROGRAMS, ROOT, output_of

_JOBS = len(os.sched_getaffinity(0))
_MUST_NOT_COMPILE = "tests/compile_errors/mistakes.cc"
# The costliest header that most files include.
_COMMON_HEADER = "absl/status/statusor.h"
_PRECOMPILING = threading.Lock()
_FINDING_START = re.compile(
    r"^(?=\S+:\d+:\d+: (?:fatal error|error|warning): )", re.MULTILINE
)
_CHATTER = re.compile(
    r"^(\d+ (warning|error).* generated.*|Error while processing .*)\n", re.M
)
_NEEDS_CUDA = re.compile(r"'(cuda|cublas)\w*\.h' file not found")


@functools.cache
def _database() -> Database:
    return Database()


@functools.cache
def _real(path: str) -> Path:
    return Path(path).resolve()


@functools.cache
def _content_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _digest(words: Iterable[str], files: Iterable[Path]) -> str:
    text = "\0".join(
        [*words, *sorted(f"{file} {_content_digest(file)}" for file in files)]
    )
    for path in _database().local_paths:
        text = text.replace(path, "")
    return hashlib.sha256(text.encode()).hexdigest()


def _included_files(files: list[str]) -> dict[str, set[Path]]:
    """What each file reads, itself included. One that cannot be preprocessed is left out."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "compile_commands.json")
        _database().write(files, path)
        command = [
            f"{PROGRAMS}/clang-scan-deps",
            "-format=experimental-full",
            "-j",
            str(_JOBS),
        ]
        scan = subprocess.run(
            [*command, f"-compilation-database={path}"],
            capture_output=True,
            check=False,
        )
    return {
        str(Path(job["input-file"]).relative_to(ROOT)): set(
            map(_real, job["file-deps"])
        )
        for unit in json.loads(scan.stdout)["translation-units"]
        for job in unit["commands"]
    }


@functools.cache
def _precompiled_header(text: str, level: str) -> str:
    flags = [*_database().toolchain_flags, level, "-fpch-instantiate-templates"]
    header = CACHE / f"precompiled-{_digest([*flags, text], [])[:16]}.h"
    result = header.with_suffix(".pch")
    if not result.exists():
        # Clang goes back to the header, so it must outlast this copy of the tree.
        header.write_text(text)
        flags += ["-Xclang", "-fno-pch-timestamp", "-xc++-header"]
        output_of(CLANG, *flags, header, "-o", result)
    return str(result)


def _precompiled_flags(file: str, included: set[Path]) -> list[str]:
    """Flags that save parsing. Outside tests/, they declare nothing that the file lacks."""
    if file.endswith(".cu"):
        return []
    if is_test(file):
        text, level = (ROOT / "tools/precompiled.h").read_text(), "-O0"
    elif any(str(path).endswith(_COMMON_HEADER) for path in included):
        text, level = f'#include "{_COMMON_HEADER}"\n', "-O2"
    else:
        return []
    with _PRECOMPILING:
        return ["-include-pch", _precompiled_header(text, level)]


def _findings(command: list[str], inputs: set[Path] | None) -> str:
    """What a command finds wrong: nothing, if it succeeds."""
    saved = CACHE / _digest(command, inputs) if inputs else None
    if saved and saved.exists():
        return saved.read_text()
    result = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=False
    )
    text = ""
    if result.returncode != 0:
        text = _CHATTER.sub("", result.stdout + result.stderr)
        text = text.replace(f"{_database().include_root}/tine/", "").replace(
            f"{ROOT}/", ""
        )
        text = text or f"{command[0]} ended with status {result.returncode}\n"
    # Any other status is a crash or a kill, which says nothing about the file.
    if saved and result.returncode in (0, 1):
        with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as new:
            new.write(text)
        Path(new.name).replace(saved)
    return text


def _missing_dependency(file: str, findings: str) -> str | None:
    for library in _database().absent_libraries:
        if re.search(rf"'{library.headers}\S+' file not found", findings):
            command = f"tools/environment {library.environment}"
            return f"{library.title}, which `{command}` installs"
    if re.search(r"'iceoryx_\S+' file not found", findings):
        return "iceoryx, whose headers the system has and no environment does"
    if not _database().cuda and (file.endswith(".cu") or _NEEDS_CUDA.search(findings)):
        return "the CUDA Toolkit"
    return None


def _report(files: list[str], check: Callable[[str], str]) -> bool:
    """Checks the files in parallel, and prints each finding once."""
    seen: set[str] = set()
    with ThreadPoolExecutor(_JOBS) as pool:
        for file, findings in zip(files, pool.map(check, files), strict=True):
            if dependency := _missing_dependency(file, findings):
                print(f"{file}: not checked, since it needs {dependency}")
                continue
            for finding in filter(None, _FINDING_START.split(findings)):
                if (headline := finding.partition("\n")[0]) not in seen:
                    seen.add(headline)
                    print(finding, end="", flush=True)
    return not seen


def clang_tidy(files: list[str]) -> bool:
    files = [f for f in files if f.endswith(SUFFIXES) and f != _MUST_NOT_COMPILE]
    if not files:
        return True
    included = _included_files(files)
    # A header is checked through the sources that include it, or else by itself.
    covered = set().union(
        *(paths for file, paths in included.items() if not file.endswith(".h"))
    )
    files = [
        file for file in files if not file.endswith(".h") or ROOT / file not in covered
    ]

    def check(file: str) -> str:
        flags = _database().command(file)[1:-2]
        flags += _precompiled_flags(file, included.get(file, set()))
        configs = {ROOT / folder / ".clang-tidy" for folder in Path(file).parents}
        inputs = (
            included[file] | set(filter(Path.exists, configs))
            if file in included
            else None
        )
        return _findings(
            [f"{PROGRAMS}/clang-tidy", "--quiet", file, "--", *flags], inputs
        )

    return _report(files, check)


def headers_stand_alone(files: list[str]) -> bool:
    files = [
        file
        for file in files
        if file.endswith(".h") and not file.startswith(("tests/", "tools/"))
    ]
    if not files:
        return True
    included = _included_files(files)

    def check(file: str) -> str:
        command = [*_database().command(file)[:-2], "-fsyntax-only", "-w", file]
        command += _precompiled_flags(file, included.get(file, set()))
        return _findings(command, included.get(file))

    return _report(files, check)
