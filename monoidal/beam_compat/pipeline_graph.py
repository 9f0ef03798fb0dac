"""Read-only traversal of a pipeline's `AppliedPTransform` tree, which Beam keeps internal."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

type TransformPredicate = Callable[[object], bool]

_CACHE_ATTRIBUTE = "_monoidal_graph_cache"


@dataclass(frozen=True)
class Step:
    """One application of a transform."""

    _node: Any

    @property
    def transform(self) -> beam.PTransform:
        return self._node.transform

    @property
    def inputs(self) -> list[beam.PCollection]:
        return list(self._node.inputs)

    @property
    def side_inputs(self) -> list[beam.PCollection]:
        return [side_input.pvalue for side_input in self._node.side_inputs]

    @property
    def outputs(self) -> list[beam.PCollection]:
        """Empty until the transform's `expand` has returned."""
        return list(self._node.outputs.values())

    @property
    def parts(self) -> list[Step]:
        """The steps of a composite, in order of application."""
        return list(map(Step, self._node.parts))


def get_producer(table: beam.PCollection) -> Step | None:
    """Return the innermost step that outputs `table`, or None for the start of a pipeline."""
    return table.producer and Step(table.producer)


def is_source(table: beam.PCollection) -> bool:
    """Return whether `table` is computed from no other PCollection."""
    return all(source.producer is None for source in table.producer.inputs)


def find_outermost_producer(table: beam.PCollection, matches: TransformPredicate) -> Step | None:
    """Return the outermost step that creates `table` and whose transform `matches`."""
    outermost = None
    node = table.producer
    while node is not None:
        if _contains(node.outputs.values(), table) and matches(node.transform):
            outermost = Step(node)
        node = node.parent
    return outermost


def iter_consumers(table: beam.PCollection, matches: TransformPredicate) -> Iterator[Step | None]:
    """Yield each outermost consumer of `table` whose transform `matches`.

    Yield None for each non-composite consumer outside of those, even of a side input.
    """
    matched_nodes: set[Any] = set()
    for node in _index_consumers(table.pipeline).get(id(table), ()):
        if not matched_nodes.isdisjoint(_iter_ancestors(node)):
            continue
        if _contains(node.inputs, table) and matches(node.transform):
            matched_nodes.add(node)
            yield Step(node)
        elif not node.parts and not _contains(node.outputs.values(), table):
            yield None


def get_graph_cache(pipeline: beam.Pipeline, key: Hashable) -> dict[Any, Any]:
    """Return the dict `key` for results of an analysis. It is emptied when a step is applied."""
    step_count = len(pipeline.applied_labels)
    if vars(pipeline).get(_CACHE_ATTRIBUTE, [None])[0] != step_count:
        vars(pipeline)[_CACHE_ATTRIBUTE] = step_count, defaultdict(dict)
    caches: dict[Hashable, dict[Any, Any]] = vars(pipeline)[_CACHE_ATTRIBUTE][1]
    return caches[key]


def _index_consumers(pipeline: beam.Pipeline) -> dict[int, list[Any]]:
    """Return the nodes that read each table, by its `id`."""
    nodes_by_table = get_graph_cache(pipeline, _index_consumers)
    if not nodes_by_table:
        for step in iter_steps(get_root_step(pipeline)):
            for table_id in set(map(id, step.inputs + step.side_inputs)):
                nodes_by_table.setdefault(table_id, []).append(step._node)
    return nodes_by_table


def _iter_ancestors(node: Any) -> Iterator[Any]:
    while (node := node.parent) is not None:
        yield node


def get_root_step(pipeline: beam.Pipeline) -> Step:
    """Return the step whose parts were applied directly to `pipeline`. It has no transform."""
    return Step(pipeline.transforms_stack[0])


def iter_steps(parent: Step) -> Iterator[Step]:
    """Yield the steps nested in `parent` at any depth, each composite before its parts."""
    for step in parent.parts:
        yield step
        yield from iter_steps(step)


def find_upstream_tables(
    table: beam.PCollection, *, follow_side_inputs: bool = True
) -> list[beam.PCollection]:
    """Return `table` and each PCollection from which it is computed."""
    visited: dict[beam.PCollection, None] = {}
    pending = [table]
    while pending:
        current = pending.pop()
        producer = get_producer(current)
        if producer is None or current in visited:
            continue
        visited[current] = None
        pending += producer.inputs
        if follow_side_inputs:
            pending += producer.side_inputs
    return list(visited)


def _contains(tables: Iterable[beam.PCollection], table: beam.PCollection) -> bool:
    return any(table is candidate for candidate in tables)
