#!/usr/bin/env python3
"""Builds and runs docker-compose.yml on a real engine, from a clone of the last commit, as docs/installing.md says.

The clone converts line ends and is closed to other users. With the profile `dev`, the image is compiled unoptimised,
and gets the records of fewer patients.

Usage: isolated compose.py release|dev NATS_SERVER DEBIAN_ROOTS, with GAROA_DATA set
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine import PATIENCE, engine, import_builder, import_image, import_jaeger, run, until
from hospital import CELSIUS, FAHRENHEIT, OF_1992, SEPSIS_3, Event, Feed, Release, check_ledger, read_records
from tutorial import CHECKOUT, matches

PATIENCE_WITH_COMPILER = 3600
IN_EXAMPLE = ["docker", "compose", "exec", "-T", "example"]
MEMBERS = {"cloud-1": "cloud", "cloud-2": "cloud-2", "cloud-3": "cloud-3"}


@dataclass
class Setting:
    scratch: Path
    readings: list[Event]


def compose(*words: str) -> str:
    return run("docker", "compose", *words)


def garoa(*words: str) -> str:
    return run(*IN_EXAMPLE, "garoa", *words)


def shell(command: str) -> str:
    """What a user would see of it."""
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        timeout=PATIENCE_WITH_COMPILER if " up " in command else PATIENCE,
    )
    if done.returncode != 0:
        raise ChildProcessError(f"$ {command}\nfailed:\n{done.stdout}")
    return done.stdout


def nodes() -> list[dict[str, Any]]:
    return list(json.loads(garoa("nodes", "--json"))["nodes"])


def present_nodes() -> set[str]:
    return {node["name"] for node in nodes() if node["is_present"]}


def until_all_is_well(*expected: str) -> None:
    def is_well() -> bool:
        pipelines = json.loads(garoa("status", "--json"))["pipelines"]
        is_quiet = not any(it["problems"] for it in [*pipelines, *nodes()])
        return is_quiet and {it["phase"] for it in pipelines} == {"running"} and present_nodes() == {*expected}

    until("all nodes, and a status with no problems", is_well)


def check_one_image_was_built(printed: str) -> None:
    assert "Pull" not in printed, printed
    services = json.loads(compose("--profile=*", "config", "--format=json"))["services"]
    assert sum("build" in it for it in services.values()) == 1
    containers = compose("ps", "--all", "--quiet", "setup", "cloud", "fog", "bedside", "example").split()
    images = run("docker", "inspect", "--format={{.Image}}", *containers).split()
    assert images == run("docker", "inspect", "--format={{.Id}}", "garoa").split() * 5, images


def the_manuals_commands_print_what_it_shows(setting: Setting) -> None:
    blocks = re.findall(r"^```console\n(.*?)^```", Path("docs/installing.md").read_text(), re.MULTILINE | re.DOTALL)
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)
    assert {"docker", "garoa", "nats", "grpcurl"} <= {command.split()[0] for command, _ in steps}
    exports = ""
    for command, shown in steps:
        printed = shell(exports + command)
        assert matches(shown, printed), f"$ {command}should print\n{shown}\nbut printed\n{printed}"
        if command.startswith("export "):
            exports += command
        elif command.startswith("docker compose up "):
            assert printed.count("RUN make build") == 1, printed
            check_one_image_was_built(printed)
            # From here on, the host's `garoa` is the one that was just compiled.
            compose("cp", "example:/usr/local/bin/garoa", f"{setting.scratch}/bin/")


def no_key_is_where_git_or_the_build_would_take_it(_: Setting) -> None:
    # Other pages make keys in the current folder, which may also be one that the build needs.
    folders = ("keys", "examples/hospital/keys")
    for keys in folders:
        run("garoa", "keys", "create", keys)
        run("garoa", "keys", "enrol", keys, "bed12", "--role=publisher")
    assert not (changes := run("git", "status", "--porcelain", "--untracked-files=all")), changes
    shell("printf 'FROM test-base\\nCOPY . /context' | docker build --tag test-context --file - .")
    context = run("docker", "run", "--rm", "test-context", "find", "/context", "-type", "f", "-printf", "%P\n")
    untracked = {*context.splitlines()} - {*run("git", "ls-files").splitlines()}
    assert "Cargo.toml" in context and not untracked, untracked
    run("rm", "-r", *folders)


def each_node_has_only_its_own_keys_and_asks_for_others(_: Setting) -> None:
    until_all_is_well("cloud", "fog-1", "bedside")
    found = compose("run", "--rm", "-T", "--entrypoint=find", "setup", "/volumes", "-name", "authority.json")
    assert found.split() == ["/volumes/keys/authority.json"], found
    for service in ("cloud", "fog", "bedside", "example"):
        assert compose("exec", "-T", service, "id", "-u") == "65534\n"
    shell("! docker compose exec -T bedside garoa status --server http://cloud:7400")
    scrape = 'curl -fsS --cacert ca.pem --oauth2-bearer "$(cat token)" https://127.0.0.1:7480/metrics'
    assert 'node="bedside"' in shell(f"cd ~/.garoa-compose/viewer && {scrape}")


def judged() -> int:
    operators = json.loads(garoa("status", "hospital", "--json"))["pipelines"][0]["operators"]
    counts = (it["counts"] for it in operators if it["name"] == "verdicts" and it["counts"])
    return max((int(it["processed"]) for it in counts), default=0)


def until_judged(count: int) -> None:
    until(f"{count} verdicts", lambda: judged() >= count)


def change(verb: str, release: Release) -> None:
    """From the host, through the published port."""
    admin = 'GAROA_SERVER=https://127.0.0.1:7400 GAROA_CREDENTIALS="$HOME/.garoa-compose/admin"'
    shell(f"{admin} garoa {verb} examples/hospital/{release.file}")


def balance(setting: Setting, old: Release, new: Release) -> None:
    results = [json.loads(it) for it in garoa("tail", "hospital", "verdicts", "--stored").splitlines()]
    check_ledger(setting.readings, results, old, new, setting.scratch)
    assert not (letters := garoa("tail", "hospital", "--dead", "--stored")), letters


def real_records_go_from_the_device_through_an_upgrade(setting: Setting) -> None:
    at_bedside = [*IN_EXAMPLE, "garoa", "--server=https://bedside:7400"]
    change("deploy", FAHRENHEIT)
    until("the pipeline to reach the device", lambda: run(*at_bedside, "status", "hospital"))
    feed = Feed(at_bedside, setting.readings)
    until_judged(feed.allow(30) // 2)
    feed.allow(80)
    change("upgrade", CELSIUS)
    feed.finish()
    until_judged(len(setting.readings))
    until_all_is_well("cloud", "fog-1", "bedside")
    balance(setting, FAHRENHEIT, CELSIUS)
    garoa("remove", "hospital")


def a_start_with_buildkit_keeps_the_pipeline_and_adds_traces(_: Setting) -> None:
    compose("down")
    # The classic builder left its first stage untagged. BuildKit gets what that has compiled, but not its sources.
    [stage] = run("docker", "images", "--quiet", "--filter=dangling=true").split()
    run("docker", "tag", stage, "test-built")
    find = ["find", "target/release/", "-maxdepth", "1", "-type", "f", "-executable", "-printf", "%P\n"]
    assert (programs := run("docker", "run", "--rm", "test-built", *find).split()) == ["garoa"], programs
    without_sources = "FROM test-built\nRUN ls | grep -vx target | xargs rm -r"
    shell(f"echo '{without_sources}' | docker build --tag test-built -")
    run("docker", "rmi", "garoa")
    # Compose 2 has BuildKit built in. Later ones need a buildx that knows its version, which conda-forge's does not.
    client = shutil.which("docker-compose-2") or "docker compose"
    printed = shell(f"DOCKER_BUILDKIT=1 BUILD_IMAGE=test-built {client} --profile traces up --detach --wait")
    assert len({*re.findall(r"^#\d+ .*RUN make build", printed, re.MULTILINE)}) == 1, printed
    check_one_image_was_built(printed)

    assert json.loads(garoa("status", "ward", "--json"))["pipelines"][0]["release"] == 2
    url = "http://127.0.0.1:16686/api/traces?service=garoa%20ward/alerts@1&operation=process"
    until("a trace from the device to the cloud", lambda: "garoa ward/vitals@1" in run("curl", "-fsS", url))
    compose("--profile=traces", "down")


def the_volumes_of_one_node_are_refused_to_a_cluster(_: Setting) -> None:
    shell("! docker compose --profile cluster up --detach --wait")
    assert "docker compose down --volumes" in compose("--profile=cluster", "logs", "setup-cluster")
    compose("--profile=cluster", "down", "--volumes")


def a_cluster_loses_nothing_when_a_member_is_killed(setting: Setting) -> None:
    everyone = {*MEMBERS, "fog-1", "bedside"}
    compose("--profile=cluster", "up", "--detach", "--wait")
    until_all_is_well(*everyone)
    compose("cp", "example:/var/lib/garoa/.", f"{Path.home()}/.garoa-compose")
    change("deploy", OF_1992)
    feed = Feed([*IN_EXAMPLE, "garoa"], setting.readings)
    until_judged(feed.allow(20) // 2)
    feed.allow(50)
    change("upgrade", SEPSIS_3)
    [victim] = (it["name"] for it in nodes() if it["has_manager"])
    container = compose("ps", "--quiet", MEMBERS[victim]).strip()
    feed.allow(90)
    run("docker", "kill", container)
    feed.finish()
    until_judged(len(setting.readings))
    until(f"{victim} to be missed", lambda: present_nodes() == everyone - {victim})
    balance(setting, OF_1992, SEPSIS_3)
    garoa("tail", "ward", "alerts", "--new", "--count=20")

    compose("--profile=cluster", "up", "--detach", "--wait")
    until_all_is_well(*everyone)
    balance(setting, OF_1992, SEPSIS_3)


def clone(folder: Path) -> None:
    run("git", "clone", "--quiet", "--config=core.autocrlf=true", CHECKOUT, folder)
    os.chdir(folder)


def main(scratch: Path, profile: str, broker: Path, debian: Path) -> None:
    setting = Setting(scratch, read_records(100 if profile == "dev" else None))
    images = {
        "BASE_IMAGE": import_image("test-base", debian / "base"),
        "BUILD_IMAGE": import_builder(debian, scratch / "builder", broker, profile),
        "JAEGER_IMAGE": import_jaeger(debian, scratch / "jaeger"),
    }
    os.umask(0o077)
    clone(scratch / "garoa")
    (scratch / "bin").mkdir()
    # Nothing of the caller's may point a command elsewhere.
    kept = {name: os.environ[name] for name in ("DOCKER_HOST", "DOCKER_CONFIG")}
    path = f"{scratch}/bin:{os.environ['PATH']}"
    os.environ.clear()
    os.environ.update(kept | images, PATH=path, HOME=str(scratch), DOCKER_BUILDKIT="0")

    # Each goes on from where the one before ended.
    for story in (
        the_manuals_commands_print_what_it_shows,
        no_key_is_where_git_or_the_build_would_take_it,
        each_node_has_only_its_own_keys_and_asks_for_others,
        real_records_go_from_the_device_through_an_upgrade,
        a_start_with_buildkit_keeps_the_pipeline_and_adds_traces,
        the_volumes_of_one_node_are_refused_to_a_cluster,
        a_cluster_loses_nothing_when_a_member_is_killed,
    ):
        start = time.monotonic()
        try:
            story(setting)
        except Exception:
            for words in (["logs", "--tail=25"], ["ps", "--all"], ["exec", "-T", "example", "garoa", "status"]):
                subprocess.run(["docker", "compose", "--profile=*", *words], stdin=subprocess.DEVNULL, check=False)
            raise
        print(f"{story.__name__} ... ok, in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, engine(Path(temporary)):
        main(Path(temporary), sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
