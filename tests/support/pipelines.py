"""Runs transforms and collects their elements, rows and counters.

Each `collect_*` function runs one pipeline: the `pipeline` argument if there is one, or else a
new pipeline with `workers` threads on the direct runner.
"""

import pickle
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from monoidal import pipelines as mp
from monoidal import runners
from monoidal.monoids.inputs.items import iter_rows


@dataclass
class Output:
    """The elements of one PCollection, and the counters of the steps labeled with its name."""

    elements: list
    counters: Counter

    @property
    def rows(self):
        """The rows as dicts. Batches are ordered by position."""
        elements = sorted(self.elements, key=_get_position)
        return [row for element in elements for row in iter_rows(element)]

    @property
    def tuples(self):
        return [tuple(row.values()) for row in self.rows]


class Outputs(dict):
    """An `Output` for each name, and the `result` of the pipeline."""

    def __init__(self, result):
        super().__init__()
        self.result = result

    def get_counter(self, label, counter_name):
        return sum_counters(self.result, label)[counter_name]

    def get_partition_rows(self, label):
        """Return the distribution of rows per partition in the step labeled `label`."""
        distributions = self.result.metrics().query()["distributions"]
        return next(metric.result for metric in distributions if _has_label(metric.key.step, label))


def make_beam_pipeline(*flags, **options):
    """Return a pipeline on Beam's own FnApiRunner, as a user's program would create it."""
    return beam.Pipeline("FnApiRunner", PipelineOptions(list(flags), **options))


def collect_outputs(build, workers=1, pipeline=None):
    """Return the `Outputs` of the dict of PCollections that `build(p)` returns."""
    pipeline = pipeline or runners.pipeline("direct", workers=workers)
    with tempfile.TemporaryDirectory() as directory:
        paths = {}
        with pipeline:
            for index, (name, pcollection) in enumerate(build(pipeline).items()):
                paths[name] = Path(directory, str(index))
                paths[name].touch()
                _ = pcollection | f"Collect {index}" >> beam.Map(_append_element, paths[name])
        outputs = Outputs(pipeline.result)
        for name, path in paths.items():
            outputs[name] = Output(_read_elements(path), sum_counters(pipeline.result, name))
    return outputs


def collect_elements(build, workers=1, pipeline=None):
    """Return the elements of the PCollection that `build(p)` returns, in arrival order."""
    return collect_outputs(lambda p: {"output": build(p)}, workers, pipeline)["output"].elements


def collect_rows(build, workers=1, pipeline=None):
    """Like `collect_elements`, with `ToRows` applied to the PCollection."""
    return collect_elements(lambda p: build(p) | "Collect rows" >> mp.ToRows(), workers, pipeline)


def collect_cases(cases, workers=1):
    """Return an `Output` for each key of `cases`, whose values are `(source, *transforms)`.

    A source is a root transform or a list of elements. Its counters are excluded.
    """

    def build(p):
        pcollections = {}
        for case_index, (source, *transforms) in enumerate(cases.values()):
            label = f"Case {case_index}"
            root = beam.Create(source) if isinstance(source, list) else source
            pcollections[label] = p | f"Source {case_index}" >> root
            for step_index, transform in enumerate(transforms):
                pcollections[label] |= f"{label}/{step_index}" >> transform
        return pcollections

    return dict(zip(cases, collect_outputs(build, workers).values(), strict=True))


def collect_case(source, *transforms, workers=1):
    """Return the `Output` of a single case of `collect_cases`."""
    return collect_cases({"case": (source, *transforms)}, workers)["case"]


def sum_counters(result, label=None):
    """Sum each counter of `result` over all steps, or over those under the top-level `label`."""
    totals = Counter()
    for step, counters in runners.counters(result).items():
        if label is None or _has_label(step, label):
            totals.update(counters)
    return totals


def _has_label(step, label):
    return step.split("/")[0] == label


def _get_position(element):
    return element.position if isinstance(element, mp.Batch) else ()


def _append_element(element, path):
    # One unbuffered write per element, so that concurrent workers do not interleave.
    with path.open("ab", buffering=0) as file:
        file.write(pickle.dumps(element))


def _read_elements(path):
    elements = []
    with path.open("rb") as file:
        while file.peek(1):
            elements.append(pickle.load(file))
    return elements
