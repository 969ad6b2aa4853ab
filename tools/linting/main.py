"""Runs the linters on the whole tree, or on some files and folders."""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import clang_checks
import docs
import layering
from tree import CACHE, PROGRAMS, ROOT, all_files

_SHELL_SHEBANG = re.compile(rb"#!.*\b(ba)?sh\b")


def run(program: str, options: list[str], files: list[str]) -> bool:
    command = [str(PROGRAMS / program), *options, *files]
    return not files or subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def is_shell_script(file: str) -> bool:
    with (ROOT / file).open("rb") as stream:
        return file.endswith(".sh") or bool(_SHELL_SHEBANG.match(stream.readline(100)))


def clang_format(files: list[str], fix: bool) -> bool:
    sources = [
        file for file in files if file.endswith((".cc", ".h", ".cu", ".cuh", ".inc"))
    ]
    return run("clang-format", ["-i"] if fix else ["--dry-run", "--Werror"], sources)


def buildifier(files: list[str], fix: bool) -> bool:
    sources = [
        f
        for f in files
        if f.endswith((".bazel", ".bzl", "WORKSPACE", "WORKSPACE.bzlmod"))
    ]
    if fix:
        run("buildifier", ["-lint=fix"], sources)
    return run("buildifier", ["-mode=check", "-lint=warn"], sources)


def shellcheck(files: list[str], _fix: bool) -> bool:
    return run(
        "shellcheck", ["--external-sources"], list(filter(is_shell_script, files))
    )


def ruff(files: list[str], fix: bool) -> bool:
    sources = [file for file in files if file.endswith(".py")]
    options = ["--quiet", "--no-cache"]
    checked = run("ruff", ["check", *options, "--fix" if fix else "--no-fix"], sources)
    return (
        run("ruff", ["format", *options, *([] if fix else ["--check"])], sources)
        and checked
    )


def mypy(files: list[str], _fix: bool) -> bool:
    sources = [
        file for file in files if file.endswith(".py") and not file.startswith("tests/")
    ]
    return run("mypy", ["--no-error-summary", f"--cache-dir={CACHE}/mypy"], sources)


LINTERS: dict[str, Callable[[list[str], bool], bool]] = {
    "clang-format": clang_format,
    "buildifier": buildifier,
    "shellcheck": shellcheck,
    "ruff": ruff,
    "mypy": mypy,
    "docs": lambda files, _fix: docs.check(files),
    "layering": lambda files, _fix: layering.check(files),
    "headers": lambda files, _fix: clang_checks.headers_stand_alone(files),
    "clang-tidy": lambda files, _fix: clang_checks.clang_tidy(files),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/lint", description=__doc__)
    parser.add_argument(
        "--fix",
        action="store_true",
        help="apply the fixes of clang-format, buildifier and ruff",
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=LINTERS,
        help="run this linter; may be repeated",
    )
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="FILE", help="a file or folder"
    )
    arguments = parser.parse_args()

    tree = all_files()
    files: set[str] = set()
    for path in arguments.paths or [ROOT]:
        matches = [
            file for file in tree if (ROOT / file).is_relative_to(path.resolve())
        ]
        if not matches:
            parser.error(f"{path} is not a source file or folder of {ROOT}")
        files.update(matches)

    CACHE.mkdir(parents=True, exist_ok=True)
    clean = True
    for name in arguments.only or LINTERS:
        start = time.monotonic()
        ok = LINTERS[name](sorted(files), arguments.fix)
        print(
            f"{name}: {'ok' if ok else 'FAILED'} ({time.monotonic() - start:.1f} s)",
            flush=True,
        )
        clean &= ok
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
