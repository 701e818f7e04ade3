#!/usr/bin/env python3
"""Runs random rules through Garoa and through Esper, and reports where their rows differ.

ESPER is a program that, given `answer EVENTS RULES...`, writes NAME.out beside each NAME.epl in the format of
`garoa eval`, or NAME.err if Esper refuses the rule or fails on it. Answers are kept in FOLDER and used again.
"""

import argparse
import json
import math
import subprocess
import sys
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any

import generate

RULES_PER_STREAM = 200
PATIENCE_SECONDS = 20


def same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    if float in (type(a), type(b)) and {type(a), type(b)} <= {int, float}:
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-6)
    return type(a) is type(b) and bool(a == b)


def arranged(text: str, any_order: bool) -> list[Any]:
    """Each statement's new rows and then its removed ones, as they came or else sorted within each moment."""

    def key(line: str) -> tuple[Any, ...]:
        row = json.loads(line, parse_int=float, parse_float=lambda digits: round(float(digits), 5) + 0.0)
        moment = (row["time"], json.dumps(row["event"], sort_keys=True)) if any_order else ()
        return str(row["statement"]), row.get("removed", False), moment

    return [json.loads(line) for line in sorted(text.splitlines(), key=key)]


def disagreement(garoa: Path, rules: Path) -> str | None:
    ran = subprocess.run(
        [garoa, "eval", rules, rules.with_name("events.jsonl")], capture_output=True, text=True, check=False
    )
    if ran.returncode:
        return ran.stderr[:400]
    any_order = rules.read_text().startswith("// any order")
    # In a snapshot, Esper gives a null for each row that fails `having`.
    answer = [row for row in arranged(rules.with_suffix(".out").read_text(), any_order) if row["event"] is not None]
    for theirs, ours in zip_longest(answer, arranged(ran.stdout, any_order)):
        if not same(theirs, ours):
            return f"  Esper {json.dumps(theirs)}\n  Garoa {json.dumps(ours)}"
    return None


def is_answered(rules: Path) -> bool:
    return rules.with_suffix(".out").exists() or rules.with_suffix(".err").exists()


def ask(esper: Path, events: Path, paths: list[Path]) -> None:
    """Gives up on any rule that Esper is stuck on, and goes on with the rest."""
    while paths:
        with subprocess.Popen([esper, "answer", events, *paths], stderr=subprocess.DEVNULL) as process:
            while True:
                try:
                    if process.wait(timeout=PATIENCE_SECONDS):
                        sys.exit(f"{esper} failed with status {process.returncode}")
                    return
                except subprocess.TimeoutExpired:
                    left = [path for path in paths if not is_answered(path)]
                    if left == paths:
                        process.kill()
                        break
                    paths = left
        if paths:
            paths.pop(0).with_suffix(".err").write_text("no answer in time\n")


def prepare(esper: Path, folder: Path, seed: int, families: list[str]) -> list[Path]:
    """Writes one stream and its rules, and asks Esper about those that it has not yet answered."""
    folder.mkdir(parents=True, exist_ok=True)
    events, stream = folder / "events.jsonl", "\n".join(generate.events(seed)) + "\n"
    is_known = events.exists() and events.read_text() == stream
    events.write_text(stream)
    paths, unanswered = [], []
    for number in range(seed * RULES_PER_STREAM, (seed + 1) * RULES_PER_STREAM):
        family, text = generate.rule(number, families)
        path = folder / f"{family}-{number}.epl"
        if not (is_known and is_answered(path) and path.read_text() == text):
            path.write_text(text)
            path.with_suffix(".out").unlink(missing_ok=True)
            path.with_suffix(".err").unlink(missing_ok=True)
            unanswered.append(path)
        paths.append(path)
    ask(esper, events, unanswered)
    return paths


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("garoa", "esper", "folder"):
        parser.add_argument(name, type=lambda path: Path(path).absolute(), metavar=name.upper())
    parser.add_argument("--seed", type=int, default=0, help="of the first stream of events")
    parser.add_argument("--streams", type=int, default=12, help=f"each has {RULES_PER_STREAM} rules")
    parser.add_argument("--families", nargs="+", choices=list(generate.FAMILIES), default=list(generate.FAMILIES))
    args = parser.parse_args()

    counts: Counter[str] = Counter()
    for seed in range(args.seed, args.seed + args.streams):
        for rules in prepare(args.esper, args.folder / str(seed), seed, args.families):
            if not rules.with_suffix(".out").exists():
                counts["unanswered"] += 1
            elif problem := disagreement(args.garoa, rules):
                counts["differ"] += 1
                print(f"{rules}\n{rules.read_text().partition(generate.SCHEMAS)[2].strip()}\n{problem}", flush=True)
            else:
                counts["agree"] += 1
                counts["with rows"] += rules.with_suffix(".out").stat().st_size > 0
    print(
        f"{counts['agree']} rules agree with Esper, {counts['with rows']} of them with rows; {counts['differ']} differ; "
        f"Esper refused or failed on {counts['unanswered']}"
    )
    return int(counts["differ"] > 0 or counts["agree"] == 0)


if __name__ == "__main__":
    sys.exit(main())
