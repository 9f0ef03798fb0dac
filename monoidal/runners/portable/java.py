"""Locating a JDK and jars, and building the command that starts a job server."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monoidal._internal.errors import MonoidalError

_MIN_VERSION = 11  # Beam's own minimum
_LOOPBACK_SOURCE = Path(__file__).with_name("Loopback.java")
# The engines access these by reflection. Without the last, Spark hangs on a failed task.
_OPENED_PACKAGES = (
    *("java.io", "java.lang", "java.lang.invoke", "java.lang.reflect", "java.net", "java.nio"),
    *("java.text", "java.time", "java.util", "java.util.concurrent", "java.util.concurrent.atomic"),
    *("java.util.concurrent.locks", "sun.nio.ch", "sun.nio.cs", "sun.security.action"),
)


class Jdk(NamedTuple):
    path: str
    version: int


def find_jdk(runner: str, launcher: str = "java") -> Jdk:
    """Return the JDK of `launcher`. The default is looked up in JAVA_HOME if that is set."""
    if launcher == "java" and (java_home := os.environ.get("JAVA_HOME")):
        launcher = os.path.join(java_home, "bin", "java")
    requirement = f"the {runner} runner needs a JDK of version {_MIN_VERSION} or later"
    java = shutil.which(launcher)
    if java is None:
        raise MonoidalError(
            f"{requirement}, and {launcher!r} was not found; install one or set JAVA_HOME"
        )
    modules = subprocess.run([java, "--list-modules"], capture_output=True, text=True).stdout
    version = re.search(r"^java\.base@(\d+)", modules, re.MULTILINE)
    if version is None or int(version[1]) < _MIN_VERSION:
        description = f"Java {version[1]}" if version else "Java 8 or older, or does not start"
        raise MonoidalError(f"{requirement}, and {java} is {description}; change JAVA_HOME")
    if "jdk.compiler@" not in modules:
        raise MonoidalError(f"{requirement}, and {java} has no compiler; point JAVA_HOME at a JDK")
    return Jdk(java, int(version[1]))


def list_jars(class_path: str) -> tuple[str, ...]:
    """Return the jars of `class_path`, whose entries are jars or directories of jars."""
    jars: list[Path] = []
    for entry in class_path.split(os.pathsep):
        path = Path(entry.removesuffix("*")).absolute()
        entry_jars = [path] if path.is_file() else sorted(path.glob("*.jar"))
        if not entry_jars:
            raise MonoidalError(
                f"no job server at {entry!r}: it is not a jar or a directory of jars"
            )
        jars += entry_jars
    return tuple(map(str, jars))


def build_loopback_command(
    java: str,
    jvm_flags: Sequence[str],
    jars: Sequence[str],
    main_class: str,
    scratch_directory: Path,
) -> list[str]:
    """Return a command that runs `main_class` with its listeners restricted to loopback."""
    return [
        java,
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        f"-Djava.io.tmpdir={scratch_directory}",
        "-XX:+ExitOnOutOfMemoryError",  # Otherwise the job hangs with some threads dead.
        "-XX:G1HeapRegionSize=32m",  # With smaller regions, a block can use twice its size.
        # The JVM only forwards blocks, and its optimizing compiler would use half its CPU time.
        "-XX:TieredStopAtLevel=1",
        *(["-XX:+UseTransparentHugePages"] if sys.platform == "linux" else []),
        *jvm_flags,
        *("-cp", os.pathsep.join(jars), str(_LOOPBACK_SOURCE), main_class),
    ]
