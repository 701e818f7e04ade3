#!/usr/bin/env python3
"""Runs the commands of the README and the tutorial, each page in an empty folder, and checks what they print.

In a `console` block, `$ ` starts a command, and the lines up to the next are its output. There, `…` stands for any
text, and on a line of its own for any lines. A `toml` block that starts with a comment naming a file is written to it.

Usage: isolated tutorial.py GAROA NATS_SERVER
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PATIENCE = 60
# The reader leaves these running in terminals of their own.
STAYS = re.compile(r"garoa (up|node) ")
# These change nothing, and may have to wait for what a reader is too slow to notice.
LOOKS = re.compile(r"garoa (status|nodes|dead|state|why|diff) |garoa nodes$")


def matches(shown: str, printed: str) -> bool:
    """The width of a gap does not count, since a table's columns depend on what `…` stands for."""

    def lines(text: str) -> list[str]:
        return [" ".join(line.split()) + "\n" for line in text.splitlines() if line.strip()]

    parts = (r"(?:.*\n)*" if line == "…\n" else re.escape(line).replace("…", ".*") for line in lines(shown))
    return re.fullmatch("".join(parts), "".join(lines(printed))) is not None


def check(command: str, shown: str, terminals: ExitStack) -> None:
    deadline, stays = time.monotonic() + PATIENCE, STAYS.match(command)
    log = Path(terminals.enter_context(tempfile.TemporaryDirectory())) / "log"
    process = None
    while True:
        if process is None or not stays:
            with log.open("w") as file:
                process = subprocess.Popen(["bash", "-o", "pipefail", "-c", command], stdout=file, stderr=file)
            terminals.callback(process.wait)
            terminals.callback(process.terminate)
        # `diff` exits with 1 when it finds a difference.
        has_worked = (
            process.poll() is None if stays else process.wait(PATIENCE) == int(command.startswith("garoa diff"))
        )
        if has_worked and matches(shown + ("…\n" if stays else ""), log.read_text()):
            return
        if time.monotonic() > deadline or not (LOOKS.match(command) or (stays and has_worked)):
            sys.exit(
                f"$ {command}\nshould print\n{shown}\nbut printed, with status {process.poll()}\n{log.read_text()}"
            )
        time.sleep(0.2)


def follow(page: str) -> None:
    count = 0
    with tempfile.TemporaryDirectory() as folder, ExitStack() as terminals:
        os.chdir(folder)
        for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", (CHECKOUT / page).read_text(), re.MULTILINE | re.DOTALL):
            if kind == "toml" and (name := re.match(r"# (\S+\.toml)\n", block)):
                Path(name[1]).write_text(block)
            elif kind == "console":
                for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                    command, shown = step.split("\n", 1)
                    check(command, shown, terminals)
                    count += 1
    if count == 0:
        sys.exit(f"{page} has no commands")
    print(f"{count} commands of {page} print what it shows")


if __name__ == "__main__":
    os.environ.clear()
    os.environ.update(PATH=f"{Path(sys.argv[1]).parent}:/usr/bin:/bin", NATS_SERVER=sys.argv[2])
    follow("README.md")
    follow("docs/tutorial.md")
