#!/usr/bin/env python3
"""Checks that the arm64 archive's `garoa eval`, under emulation, prints the same bytes as the amd64 archive's.

Usage: arm64.py AMD64_ARCHIVE ARM64_ARCHIVE
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
ESPER = HERE / "../../crates/epl/tests/engine/esper"
EMULATOR = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
EDGES = [0.0, -0.0, 0.5, -1.0, 5e-324, 1.7976931348623157e308, 2.0**63, "NaN", "Infinity", "-Infinity"]


def output(*command: str | Path) -> bytes:
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command} failed: {done.stderr.decode()}")
    return done.stdout


def unpack(archive: str, folder: Path) -> Path:
    folder.mkdir()
    output("tar", "-xzf", archive, "-C", folder, "--strip-components", "1")
    return folder / "bin"


def float_events() -> Iterator[str]:
    rng = random.Random(64)
    ordinary = [[rng.uniform(-1, 1) * 10 ** rng.randint(-3, 6) for _ in "xy"] for _ in range(2000)]
    for time, (x, y) in enumerate([*ordinary, *([x, y] for x in EDGES for y in EDGES)]):
        event = {"x": x, "y": y, "lat": rng.uniform(-90, 90), "lon": rng.uniform(-180, 180)}
        yield json.dumps({"time": time, "type": "P", "event": event}) + "\n"


def cases(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Rules and events: those above, and all that the engine is compared with Esper on."""
    (folder / "floats.jsonl").write_text("".join(float_events()))
    yield HERE / "floats.epl", folder / "floats.jsonl"
    schemas, *texts = (ESPER / "cases.epl").read_text().split("\n//// ")
    for text in texts:
        title, rules = text.split("\n", 1)
        file = folder / f"{title.split(',')[0]}.epl"
        file.write_text(schemas + rules)
        yield file, ESPER / "events.jsonl"


def main(folder: Path) -> None:
    amd64, arm64 = unpack(sys.argv[1], folder / "amd64"), unpack(sys.argv[2], folder / "arm64")
    if output(*EMULATOR, arm64 / "nats-server", "--version") != output(amd64 / "nats-server", "--version"):
        sys.exit("the archives have different brokers")
    rows = []
    for rules, events in cases(folder):
        native = output(amd64 / "garoa", "eval", rules, events)
        emulated = output(*EMULATOR, arm64 / "garoa", "eval", rules, events)
        if native != emulated:
            pairs = zip(native.splitlines(), emulated.splitlines())
            sys.exit(f"{rules.name} differs: {next((pair for pair in pairs if pair[0] != pair[1]), 'in length')}")
        rows.append(native.count(b"\n"))
    if len(rows) < 150 or rows[0] < 15_000:
        sys.exit(f"too little was compared: {rows}")
    print(f"{sum(rows)} rows of {len(rows)} cases are identical on amd64 and arm64")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
