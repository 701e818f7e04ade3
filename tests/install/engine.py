"""A Docker engine of a test's own, and the images that it cannot pull. It must run under `isolated`."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 180


def run(*command: str | Path) -> str:
    """Both outputs are in the error if it fails."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, timeout=2 * PATIENCE
    )
    if done.returncode != 0:
        raise ChildProcessError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def until(what: str, condition: Callable[[], object]) -> None:
    """A command that fails in the condition counts as not yet."""
    deadline = time.monotonic() + PATIENCE
    while True:
        failure = None
        try:
            if condition():
                return
        except ChildProcessError as error:
            failure = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}") from failure
        time.sleep(1)


def program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found).resolve()
    raise FileNotFoundError(f"{name} is not on PATH")


@contextmanager
def engine(folder: Path) -> Iterator[None]:
    """While this lasts, `docker` and `docker compose` use an engine that keeps its data in `folder`."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise PermissionError("dockerd would change this machine's network; run this under `isolated`")
    # dockerd reads and writes these whatever it is told.
    for shared in (Path("/etc/docker"), Path("/opt/containerd")):
        shared.mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "none", shared)
    plugins = folder / "client/cli-plugins"
    plugins.mkdir(parents=True)
    if found := shutil.which("docker-compose"):
        (plugins / "docker-compose").symlink_to(found)
    host = "unix:///run/engine.sock"
    os.environ.update(DOCKER_HOST=host, DOCKER_CONFIG=str(plugins.parent))

    log = folder / "dockerd.log"
    with log.open("w") as file:
        dockerd = subprocess.Popen(["dockerd", "-H", host, "--data-root", folder / "data"], stdout=file, stderr=file)
    try:
        until("the engine", lambda: dockerd.poll() is not None or run("docker", "info"))
        assert dockerd.poll() is None, log.read_text()
        yield
    finally:
        # It would give each container its period of grace.
        subprocess.run("docker ps --quiet | xargs -r docker kill", shell=True, capture_output=True, check=False)
        dockerd.terminate()
        dockerd.wait()


def import_image(name: str, root: Path, *instructions: str) -> str:
    command = ["docker", "import", *(f"--change={it}" for it in instructions), "-", name]
    with subprocess.Popen(["tar", "-c", "-C", root, "."], stdout=subprocess.PIPE) as tar:
        subprocess.run(command, stdin=tar.stdout, stdout=subprocess.DEVNULL, check=True)
    assert tar.returncode == 0
    return name


def place(source: Path, root: Path, path: str | Path) -> None:
    destination = Path(f"{root}{path}")
    destination.parent.mkdir(parents=True, exist_ok=True)
    run("cp", "-a", "--reflink=auto", source, destination)


def import_builder(debian: Path, root: Path, broker: Path, profile: str) -> str:
    """Stands for the `rust` image with a network: this machine's Rust, its downloaded crates, and a broker."""
    run("cp", "-a", debian / "tools", root)
    rust = Path(run("rustc", "--print", "sysroot").strip())
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    host = run("rustc", "--print", "host-tuple").strip()
    for part in (rust / "bin/cargo", rust / "bin/rustc", rust / "lib/rustlib" / host, *rust.glob("lib/*.so*")):
        place(part, root, Path("/usr/local") / part.relative_to(rust))
    # At the same path, which is part of what Cargo knows a compiled dependency by.
    for part in (cargo / "registry/cache", cargo / "registry/index", *cargo.glob("config.toml")):
        place(part, root, part)
    place(broker.resolve(), root, "/usr/local/bin/nats-server")
    variables = f"PATH=/usr/local/bin:/usr/bin:/bin CARGO_HOME={cargo} CARGO_NET_OFFLINE=true"
    if profile == "dev":
        # The quick way: only Garoa's own crates are compiled, unoptimised, and land where the Dockerfile looks.
        run(Path(__file__).with_name("dependencies"), profile, root / "garoa/target")
        (root / "garoa/target/release").symlink_to("debug")
        variables += " MAKEFLAGS=PROFILE=dev CARGO_INCREMENTAL=0"
    return import_image("test-builder", root, f"ENV {variables}")


def import_jaeger(debian: Path, root: Path) -> str:
    run("cp", "-a", debian / "tools", root)
    place(program("jaeger-all-in-one"), root, "/usr/local/bin/jaeger")
    entrypoint = json.dumps(["/usr/local/bin/jaeger"])
    return import_image("test-jaeger", root, "USER 10001", f"ENTRYPOINT {entrypoint}")
