"""Stands in for a Docker engine: runs the services of `docker compose config` in namespaces.

Each gets a network namespace on one bridge, a hosts file, its volumes, and a read-only root. The root is this machine's
own in place of the base image, with the Dockerfile's last stage applied. It must run under `isolated`.
"""

import json
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
STORE = Path("/run/containers")
ROOT = STORE / "root"
PATH = "/usr/local/bin:/usr/bin:/bin"
PATIENCE = 120
# Any other key would be ignored, so it is refused. Of these, `ports`, `restart` and `stop_grace_period` do nothing here.
KNOWN = {
    *("build", "image", "profiles", "entrypoint", "command", "environment", "working_dir", "depends_on", "healthcheck"),
    *("networks", "network_mode", "volumes", "tmpfs", "read_only", "init", "cap_drop", "security_opt"),
    *("ports", "restart", "stop_grace_period"),
}


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.3)


@dataclass
class Image:
    user: str = "0:0"
    entrypoint: tuple[str, ...] = ()


def build_image(programs: dict[str, Path]) -> Image:
    """`programs` stand for what the first stage builds, and this machine's packages for those that apt would get."""
    for folder in ("upper", "work", "root"):
        (STORE / folder).mkdir(parents=True)
    run("mount", "-t", "overlay", "none", "-o", f"lowerdir=/,upperdir={STORE}/upper,workdir={STORE}/work", ROOT)
    image = Image()
    stage = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")[-1]
    for verb, rest in re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE):
        if verb == "COPY":
            *sources, destination = rest.split()[1:]
            for name in (Path(source).name for source in sources):
                shutil.copy(programs[name], f"{ROOT}{destination}{name}")
        elif verb == "RUN":
            if not rest.startswith("apt-get"):
                run("chroot", ROOT, "sh", "-c", rest)
        elif verb == "USER":
            image.user = rest
        elif verb == "ENTRYPOINT":
            image.entrypoint = tuple(json.loads(rest))
        else:
            raise NotImplementedError(f"{verb} in the Dockerfile")
    return image


def add_image(program: str) -> Image:
    """For someone else's image: the same program, from this machine's PATH."""
    shutil.copy(shutil.which(program) or program, ROOT / "usr/local/bin")
    return Image("10001:10001", (program,))


class Project:
    def __init__(self, images: Callable[[dict[str, Any]], Image], *profiles: str) -> None:
        command = ["docker-compose", *(f"--profile={it}" for it in profiles), "config", "--format", "json"]
        self.services: dict[str, Any] = json.loads(subprocess.check_output(command, cwd=CHECKOUT))["services"]
        self.images = {name: images(service) for name, service in self.services.items()}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        for name, service in self.services.items():
            if unknown := service.keys() - KNOWN:
                raise NotImplementedError(f"{unknown} in {name}")

    def up(self) -> None:
        """Like `docker compose up --wait`."""
        self._connect()
        for name in self.services:
            self.start(name)
        for name in self.services:
            self._wait_for(name)

    def down(self) -> None:
        for name in list(self.processes):
            self.kill(name)
        run("ip", "-all", "netns", "delete")
        run("ip", "link", "delete", "dev", "switch")

    def start(self, name: str) -> None:
        if name in self.processes:
            return
        service = self.services[name]
        for other, terms in service.get("depends_on", {}).items():
            if other in self.services or terms["required"]:
                self.start(other)
                self._wait_for(other)
        words = [*(service.get("entrypoint") or self.images[name].entrypoint), *(service.get("command") or [])]
        with (STORE / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(self._inside(name, words), stdout=log, stderr=log)

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def exec(self, name: str, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self._inside(name, list(words)), capture_output=True, text=True, check=False)

    def is_healthy(self, name: str) -> bool:
        kind, *words = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.exec(name, *words).returncode == 0

    def _wait_for(self, name: str) -> None:
        """Until it is healthy or, if it has no check, has completed."""
        process = self.processes[name]
        if "healthcheck" in self.services[name]:
            until(f"{name} to be healthy", lambda: process.poll() is not None or self.is_healthy(name))
            if process.poll() is None:
                return
        elif process.wait(PATIENCE) == 0:
            return
        raise ChildProcessError(f"{name} ended: {(STORE / f'{name}.log').read_text()}")

    def _connect(self) -> None:
        run("ip", "link", "add", "name", "switch", "up", "type", "bridge")
        hosts = "127.0.0.1 localhost\n"
        for number, (name, service) in enumerate(self.services.items(), 1):
            run("ip", "netns", "add", name)
            run("ip", "-netns", name, "link", "set", "lo", "up")
            if service.get("network_mode") != "none":
                address, port = f"172.30.0.{number}", f"port{time.monotonic_ns() % 10**10}"
                peer = ["type", "veth", "peer", "eth0", "netns", name]
                run("ip", "link", "add", "name", port, "up", "master", "switch", *peer)
                run("ip", "-netns", name, "address", "add", f"{address}/24", "dev", "eth0")
                run("ip", "-netns", name, "link", "set", "eth0", "up")
                hosts += " ".join([address, name, *(service["networks"]["default"] or {}).get("aliases", [])]) + "\n"
        (STORE / "hosts").write_text(hosts)

    def _inside(self, name: str, words: list[str]) -> list[str]:
        service, (user, group) = self.services[name], self.images[name].user.split(":")
        assert user != "0", f"{name} would run as root"
        steps: list[Sequence[str | Path]] = [
            ["mount", "--bind", STORE / "hosts", ROOT / "etc/hosts"],
            ["mount", "--rbind", "/dev", ROOT / "dev"],
            ["mount", "-t", "proc", "proc", ROOT / "proc"],
            *(["mount", "-t", "tmpfs", "none", f"{ROOT}{folder}"] for folder in service.get("tmpfs", [])),
            *(mount(volume) for volume in service.get("volumes", [])),
            ["mount", "-o", "remount,bind,ro", ROOT],
        ]
        environment = [f"{key}={value}" for key, value in {"PATH": PATH, **service.get("environment", {})}.items()]
        setpriv = ["setpriv", "--reuid", user, "--regid", group, "--clear-groups", "--no-new-privs"]
        env = ["env", "-i", "-C", service.get("working_dir", "/"), *environment]
        steps.append(["exec", "chroot", ROOT, *setpriv, "--pdeathsig", "KILL", *env, *words])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        unshare = ["unshare", "--mount", "--pid", "--kill-child"]
        return ["nsenter", f"--net=/run/netns/{name}", *unshare, "sh", "-c", script]


def mount(volume: dict[str, Any]) -> list[str | Path]:
    source, target = Path(volume["source"]), Path(f"{ROOT}{volume['target']}")
    target.mkdir(parents=True, exist_ok=True)
    if volume["type"] == "volume":
        source = STORE / "volumes" / source
        if not source.exists():
            # As Docker does, and with the same owner.
            source.parent.mkdir(exist_ok=True)
            run("cp", "-a", target, source)
    return ["mount", "--bind", "-o", "ro" if volume.get("read_only") else "rw", source, target]


def remove_volumes() -> None:
    shutil.rmtree(STORE / "volumes")


def print_logs() -> None:
    for log in sorted(STORE.glob("*.log")):
        print(f"--- {log.stem}", *log.read_text().splitlines()[-25:], sep="\n")
