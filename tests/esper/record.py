#!/usr/bin/env python3
"""Asks Esper for the rows of the engine's recorded cases. Run it after adding one to cases.epl.

usage: record.py ESPER, where ESPER is the program that compare.py describes
"""

import gzip
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

FOLDER = Path(__file__).resolve().parents[2] / "crates/epl/tests/engine/esper"


def record(esper: Path, scratch: Path) -> str:
    """Each case's name on a line, and then its rows."""
    schemas, *cases = (FOLDER / "cases.epl").read_text().split("\n//// ")
    paths = []
    for case in cases:
        title, _, rules = case.partition("\n")
        paths.append(scratch / f"{title.partition(',')[0]}.epl")
        paths[-1].write_text(schemas + rules)
    subprocess.run([esper, "answer", FOLDER / "events.jsonl", *paths], check=True)
    for refusal in scratch.glob("*.err"):
        sys.exit(f"{refusal.stem}: {refusal.read_text()}")
    return "".join(f"//// {path.stem}\n{path.with_suffix('.out').read_text()}" for path in paths)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with TemporaryDirectory() as temporary:
        answers = record(Path(sys.argv[1]).absolute(), Path(temporary))
    (FOLDER / "answers.jsonl.gz").write_bytes(gzip.compress(answers.encode(), mtime=0))
