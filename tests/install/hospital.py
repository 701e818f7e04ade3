"""Sends real intensive-care records through the hospital example, and sets what was sent against what was stored."""

import csv
import json
import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine import PATIENCE, run

Event = dict[str, Any]
VALUES = ("HR", "Temp", "SBP", "MAP", "Resp", "PaCO2", "WBC", "Lactate", "Creatinine", "Bilirubin_total", "Platelets")
# Long enough that records still flow at the end of an unoptimised upgrade.
SECONDS_OF_FEED = 60


@dataclass(frozen=True)
class Release:
    file: str
    path: str


OF_1992 = Release("sepsis-1992.toml", "readings@1,vitals@1,sirs@1,sepsis@1,severe_sepsis@1,septic_shock@1")
SEPSIS_3 = Release("sepsis-3.toml", "readings@1,vitals@1,suspected_infection@1,qsofa@1,sofa@1,septic_shock@2")
FAHRENHEIT = Release("fahrenheit.toml", OF_1992.path)
CELSIUS = Release("celsius.toml", "readings@1,vitals@2,sirs@2,sepsis@1,severe_sepsis@1,septic_shock@1")


def read_records(patients: int | None) -> list[Event]:
    """Hour by hour, so that all the beds report side by side."""
    readings = []
    for file in sorted(Path(os.environ["GAROA_DATA"], "icu").glob("*.psv"))[:patients]:
        for row in csv.DictReader(file.read_text().splitlines(), delimiter="|"):
            measured = {name.lower(): float(row[name]) for name in VALUES if row[name] != "NaN"}
            readings.append({"patient": file.stem, "iculos": int(row["ICULOS"]), **measured})
    assert readings, "GAROA_DATA has no icu/*.psv"
    return sorted(readings, key=lambda it: it["iculos"])


class Feed:
    """`garoa feed` at a steady rate, held back so that however slow the machine, each step meets records in flight."""

    def __init__(self, garoa: list[str], readings: list[Event]) -> None:
        command = [*garoa, "feed", "hospital", "readings", "-", f"--rate={len(readings) // SECONDS_OF_FEED}"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert self._process.stdin
        self._input = self._process.stdin
        self._lines = [json.dumps(it) + "\n" for it in readings]
        self._allowed = 0
        self._writer = ThreadPoolExecutor(1)

    def allow(self, percent: int) -> int:
        """Lets it go on to this share of the records, and says how many that is."""
        start, self._allowed = self._allowed, len(self._lines) * percent // 100
        # A write fails only if the process has, which `finish` reports.
        self._writer.submit(print, *self._lines[start : self._allowed], sep="", end="", file=self._input, flush=True)
        return self._allowed

    def finish(self) -> None:
        """Sends the rest, and waits until all is acknowledged."""
        self.allow(100)
        self._writer.submit(self._input.close)
        status = self._process.wait(PATIENCE)
        assert self._process.stderr
        said = self._process.stderr.read()
        assert status == 0 and f"{len(self._lines)} events stored" in said, said


def reading_of(event: Event) -> tuple[str, int]:
    return event["patient"], event["hour_of_stay"]


def verdicts_due(release: Release, records: Path) -> dict[tuple[str, int], Event]:
    """What one release makes of all the records, with no broker and no upgrade."""
    printed = run("garoa", "run", f"examples/hospital/{release.file}", "--input", f"readings={records}")
    results = map(json.loads, printed.splitlines())
    return {reading_of(it["event"]): it["event"] for it in results if it["sink"] == "verdicts"}


def check_ledger(readings: list[Event], results: list[Event], old: Release, new: Release, scratch: Path) -> None:
    records = scratch / "readings.jsonl"
    records.write_text("".join(json.dumps(it) + "\n" for it in readings))
    due = {it.path: verdicts_due(it, records) for it in (old, new)}
    sent = Counter((it["patient"], it["iculos"]) for it in readings)
    stored = Counter(reading_of(it["event"]) for it in results)
    faults = Counter({"lost": (sent - stored).total(), "repeated or never sent": (stored - sent).total()})

    reached: dict[str, tuple[int, bool]] = {}
    carried_over = 0
    for result in results:
        (patient, hour), path = reading_of(result["event"]), result["path"]
        if path not in due:
            faults["judged by a mix"] += 1
            continue
        faults["judged wrongly"] += result["event"] != due[path].get((patient, hour))
        is_new = path == new.path
        last_hour, was_new = reached.get(patient, (0, is_new))
        faults["out of order"] += hour <= last_hour or is_new < was_new
        carried_over += is_new > was_new
        reached[patient] = hour, is_new

    assert not +faults, +faults
    assert carried_over, "the upgrade did not fall in mid-stream"
    paths = Counter(it["path"] for it in results)
    print(f"  {len(readings)} records: {paths[old.path]} judged by {old.file}, {paths[new.path]} by {new.file}")
