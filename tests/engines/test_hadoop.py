"""The three stream commands under real Hadoop, in local mode."""

import os
import random
import re
import subprocess
import sys

from monoidal.runners.portable.java import list_jars
from tests.support.commands import run_in_subprocess

MONOIDAL_COMMAND = f"{sys.executable} -m monoidal"
JOB_FLAGS = "--by k -a n=count() -a mean=mean(v) -a users=approx_distinct(user) --type v=float"


def test_hadoop_streaming_equals_aggregate(tmp_path, no_engine_running):
    rng = random.Random(5)
    keys = ["a\tb", '"a,b"', "é", "", *(f"key{number}" for number in range(50))]
    rows = (f"{rng.choice(keys)},u{rng.randrange(900)},{rng.random()}\n" for _ in range(5000))
    events = tmp_path / "events.csv"
    events.write_text("k,user,v\n" + "".join(rows), encoding="utf-8")
    settings = {
        "fs.defaultFS": "file:///",
        "mapreduce.framework.name": "local",
        "hadoop.tmp.dir": tmp_path / "scratch",
        "mapreduce.jobtracker.staging.root.dir": tmp_path / "staging",
        "fs.local.block.size": events.stat().st_size // 2 + 1,  # two splits
    }
    command = ["java", "-cp", os.pathsep.join(list_jars(os.environ["MONOIDAL_HADOOP"]))]
    command += ["org.apache.hadoop.streaming.HadoopStreaming"]
    command += [f"-D{name}={value}" for name, value in settings.items()]
    command += ["-input", events, "-output", tmp_path / "out", "-numReduceTasks", "2"]
    for flag, phase in {"-mapper": "map", "-combiner": "combine", "-reducer": "reduce"}.items():
        command += [flag, f"{MONOIDAL_COMMAND} stream {phase} {JOB_FLAGS} --columns k,user,v"]
    (tmp_path / "log4j.properties").write_text(
        "log4j.rootLogger=INFO,err\nlog4j.appender.err=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.err.layout=org.apache.log4j.SimpleLayout\n"
    )
    command.insert(1, f"-Dlog4j.configuration={(tmp_path / 'log4j.properties').as_uri()}")
    process = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=False)
    assert process.returncode == 0, process.stdout
    assert "number of splits:2" in process.stdout
    assert re.search("Combine input records=[1-9]", process.stdout)

    expected = tmp_path / "expected.jsonl"
    run_in_subprocess("aggregate", events, *JOB_FLAGS.split(), "-o", expected).assert_success()
    parts = [part.read_bytes().splitlines() for part in (tmp_path / "out").glob("part-*")]
    assert [len(part) > 0 for part in parts] == [True, True]
    lines = sorted(line.removesuffix(b"\t") for part in parts for line in part)
    assert lines == sorted(expected.read_bytes().splitlines())
