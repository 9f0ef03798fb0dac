"""The class paths that `make engines` resolves, by release."""

import os
from pathlib import Path

ENGINES_DIRECTORY = Path(__file__).parents[2] / ".engines"
RELEASES = ("flink-1.20", "flink-2.1", "spark-3", "spark-4")


def get_runner(release):
    return release.partition("-")[0]


def get_class_path(release):
    entries = [ENGINES_DIRECTORY / release]
    if release == "spark-3":  # Its own Hadoop client does not run on Java 25.
        entries[:0] = sorted((ENGINES_DIRECTORY / "spark-4").glob("hadoop-client-*.jar"))
    return os.pathsep.join(map(str, entries))


def resolve_download(url):
    """Return the local substitute for `url`: a job server's class path, or the same jar."""
    file_name = Path(url).name
    for release in RELEASES:
        if file_name.startswith(f"beam-runners-{release}-job-server-"):
            return str(ENGINES_DIRECTORY / release / "*")
    return str((ENGINES_DIRECTORY / "spark-4" / file_name).resolve(strict=True))
