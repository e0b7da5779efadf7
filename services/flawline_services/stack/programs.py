"""Fetching the servers, once: programs from conda-forge, and Kafka's jars through Maven."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from filelock import FileLock
from platformdirs import site_cache_path, user_cache_path

from flawline.errors import FlawlineError

log = logging.getLogger(__name__)

SERVERS = ("minio-server=2025.01.20", "postgresql=18")
JAVA = ("openjdk>=17", "maven=3.9")


def is_root() -> bool:
    return os.geteuid() == 0


def conda_programs(name: str, specs: tuple[str, ...]) -> Path:
    """The folder that holds the programs of these conda-forge packages."""

    async def install(prefix: Path) -> None:
        import rattler

        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    return _fetched(name, ", ".join(specs), lambda prefix: asyncio.run(install(prefix))) / "bin"


def java_environment() -> dict[str, str]:
    """An environment whose PATH has Java 17 or later and Maven: the machine's own, if it has both."""
    if shutil.which("java") and shutil.which("mvn"):
        version = re.search(
            r'version "(\d+)', subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
        )
        if version and int(version[1]) >= 17:
            return dict(os.environ)
    programs = conda_programs("java", JAVA)
    home = (programs / "java").resolve().parents[1]
    return os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "JAVA_HOME": str(home)}


def kafka_jars() -> Path:
    def download(folder: Path) -> None:
        pom = folder / "pom.xml"
        pom.write_bytes(resources.files(__package__).joinpath("kafka-pom.xml").read_bytes())
        command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=libs"]
        maven = subprocess.run(command, cwd=folder, env=java_environment(), capture_output=True, text=True)
        if maven.returncode:
            raise RuntimeError(maven.stdout.strip().partition("\n")[0])

    return _fetched("kafka", "Apache Kafka", download) / "libs"


def _fetched(name: str, what: str, fetch: Callable[[Path], None]) -> Path:
    # PostgreSQL refuses to run as root, and the user that it runs as instead cannot enter root's home folder.
    folder = (site_cache_path if is_root() else user_cache_path)("flawline") / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "fetched").exists():
            log.info("Fetching %s into %s.", what, folder)
            try:
                fetch(folder)
            except Exception as error:
                raise FlawlineError(f"{what} could not be fetched: {error}") from error
            (folder / "fetched").touch()
    return folder
