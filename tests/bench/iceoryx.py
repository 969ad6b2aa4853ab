"""Runs iceoryx's daemon, without which its programs cannot start."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

PACKAGES = "Debian's iceoryx, libiceoryx-posh-dev and libacl1-dev"
HEADERS = ["/usr/include/iceoryx", "/usr/include/sys/acl.h"]
# The default one takes memory for sizes of message that are never sent.
CONFIGURATION = """
[general]
version = 1
[[segment]]
[[segment.mempool]]
size = 128
count = 4096
"""
READY = "RouDi is ready for clients"
PATIENCE_SECONDS = 20


@contextlib.contextmanager
def daemon() -> Iterator[bool]:
    """Gives whether it runs, and says on stderr why if it does not.

    A machine can have only one. If it has one already, this one fails to start, and
    the benchmark leaves the other alone.
    """
    program = shutil.which("iox-roudi")
    if program is None or not all(Path(path).exists() for path in HEADERS):
        print(f"Passing over iceoryx, which needs {PACKAGES}", file=sys.stderr)
        yield False
        return
    with tempfile.TemporaryDirectory() as folder:
        configuration, log = Path(folder, "roudi.toml"), Path(folder, "log")
        configuration.write_text(CONFIGURATION)
        with log.open("w") as output:
            process = subprocess.Popen(
                [program, "--config-file", configuration, "--kill-delay", "1"],
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (ready := READY in log.read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    reason = f"its daemon did not start:\n{log.read_text()}"
                    print(f"Passing over iceoryx, since {reason}", file=sys.stderr)
                    break
                time.sleep(0.05)
            yield ready
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
