#!/usr/bin/env python3
"""Brings docker-compose.yml up with no engine, in each of its layouts, and sees results flow.

Usage: isolated compose.py GAROA NATS_SERVER
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from containers import STORE, Project, add_image, build_image, print_logs, remove_volumes, until

Compose = Callable[..., Project]


def garoa(project: Project, *words: str) -> str:
    done = project.exec("example", "garoa", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def present_nodes(project: Project, *flags: str) -> set[str]:
    nodes = json.loads(garoa(project, "nodes", "--json", *flags))["nodes"]
    return {node["name"] for node in nodes if node["is_present"]}


def readings_flow_from_device_through_fog_to_cloud(compose: Compose) -> None:
    project = compose()
    project.up()
    until("all nodes", lambda: present_nodes(project) == {"cloud", "fog-1", "bedside"})
    assert json.loads(garoa(project, "tail", "ward", "alerts", "--count", "1"))["node"] == "bedside"
    assert [it.parent.name for it in STORE.glob("volumes/**/authority.json")] == ["keys"]
    assert project.exec("bedside", "garoa", "status", "--server", "http://cloud:7400").returncode != 0

    scrape = (
        'cd /var/lib/garoa/viewer && curl --cacert ca.pem --oauth2-bearer "$(cat token)" https://cloud:7480/metrics'
    )
    assert 'node="bedside"' in project.exec("example", "sh", "-c", scrape).stdout

    project.kill("bedside")
    assert not project.is_healthy("bedside")
    project.down()


def a_second_start_keeps_the_pipeline_and_adds_traces(compose: Compose) -> None:
    project = compose("traces")
    project.up()
    assert (STORE / "example.log").read_text().count("ward is deployed") == 1

    def has_tuple() -> bool:
        url = "http://traces:16686/api/traces?service=garoa%20ward/alerts@1&operation=process"
        return "garoa ward/vitals@1" in project.exec("example", "curl", "-s", url).stdout

    until("a trace from the device to the cloud", has_tuple)
    project.down()


def the_volumes_of_one_node_are_refused_to_a_cluster(compose: Compose) -> None:
    project = compose("cluster")
    try:
        project.up()
        raise AssertionError("it came up")
    except ChildProcessError as error:
        assert "docker compose down --volumes" in str(error), error
    project.down()
    remove_volumes()


def a_cluster_outlives_a_member(compose: Compose) -> None:
    project = compose("cluster")
    project.up()
    everyone = {"cloud-1", "cloud-2", "cloud-3", "fog-1", "bedside"}
    until("all nodes", lambda: present_nodes(project) == everyone)
    project.kill("cloud")
    survivor = "--server=https://cloud-2:7400"
    tail = ["timeout", "30", "garoa", "tail", "ward", "alerts", "--new", "--count=20", survivor]
    until("results", lambda: project.exec("example", *tail).returncode == 0)
    until("cloud-1 to be missed", lambda: "cloud-1" not in present_nodes(project, survivor))
    project.down()


def main() -> None:
    own = build_image({"garoa": Path(sys.argv[1]), "nats-server": Path(sys.argv[2])})
    jaeger = add_image("jaeger-all-in-one")

    def compose(*profiles: str) -> Project:
        return Project(lambda service: own if "build" in service else jaeger, *profiles)

    # Each goes on from the volumes of the one before.
    stories = [
        readings_flow_from_device_through_fog_to_cloud,
        a_second_start_keeps_the_pipeline_and_adds_traces,
        the_volumes_of_one_node_are_refused_to_a_cluster,
        a_cluster_outlives_a_member,
    ]
    for story in stories:
        try:
            story(compose)
        except BaseException:
            print_logs()
            raise
        print(f"{story.__name__} ... ok", flush=True)


if __name__ == "__main__":
    main()
