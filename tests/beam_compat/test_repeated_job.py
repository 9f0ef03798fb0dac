from contextlib import closing

import apache_beam as beam
import pytest

from monoidal import MonoidalError, runners
from monoidal.beam_compat.repeated_job import RepeatedJob


def count_word(word, occurrences):
    if word == "bad":
        raise MonoidalError("a bad word")
    beam.metrics.Metrics.counter("monoidal", word).inc(len(list(occurrences)))


def run_and_get_counts(job, text):
    counters = runners.counters(job.run(text))["Count"]
    return {word: count for word, count in counters.items() if count}


@pytest.mark.parametrize(("workers", "expected_build_count"), [(1, 1), (2, 3)])
def test_run_is_independent_of_earlier_runs(workers, expected_build_count):
    built_pipelines = []

    def build(pipeline, get_text):
        built_pipelines.append(pipeline)
        split_text = beam.FlatMap(lambda _: [(word, 1) for word in get_text().split()])
        pairs = pipeline | beam.Impulse() | split_text
        pairs | beam.GroupByKey() | "Count" >> beam.MapTuple(count_word)

    with closing(RepeatedJob(lambda: runners.pipeline("direct", workers=workers), build)) as job:
        assert run_and_get_counts(job, "to be to") == {"to": 2, "be": 1}
        assert run_and_get_counts(job, "or to") == {"or": 1, "to": 1}
        with pytest.raises(MonoidalError, match=r"^a bad word$"):
            job.run("bad")
    assert len(built_pipelines) == expected_build_count
