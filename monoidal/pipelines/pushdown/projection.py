"""What the steps of a pipeline tell one another before it runs.

Needs go upstream. A transform takes part by defining `needed_columns(self, downstream)`: given the
columns that its own consumers need, it returns those that it needs of its input. None stands for
all of them, and is what any other transform needs, as does a table that nothing consumes. One with
several inputs defines `needed_of_each(self, downstream, *outlines)`, and answers for each of them.

Outlines go downstream, from the transforms that define `outline(self, *outlines)`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from monoidal.values.column_uses import Use

RequiredColumns = frozenset[str] | None


@dataclass(frozen=True)
class TableOutline:
    """What is known of a table before any of it is read."""

    #: Set only if all batches are alike: each has these columns, or the needed ones among them.
    columns: tuple[str, ...] | None = None
    #: The stored bytes of the files that it is drawn from.
    size: int | None = None
    #: The `Read` that gives the table, if no step lies between.
    read: Any = None
    #: Whether a batch may lack a column that the table has, as those made of rows may.
    is_sparse: bool = False
    #: From a column's name to `DECIMAL_KEY` or `TEXT_KEY`, if it is known to have such a type.
    get_match_use: Callable[[str], Use] = field(default=lambda _: Use.NONE, compare=False)


def get_outline(table: Any) -> TableOutline:
    step = next(_outliners(table.pipeline.transforms_stack[0], table), None)
    if step is None:
        return TableOutline()
    outline: TableOutline = step.transform.outline(*map(get_outline, step.inputs))
    return outline


def _outliners(parent: Any, table: Any) -> Iterator[Any]:
    for step in parent.parts:
        if not hasattr(step.transform, "outline"):
            yield from _outliners(step, table)
        elif _among(table, step.outputs.values()) and not _among(table, step.inputs):
            yield step


def needed_columns(table: Any) -> RequiredColumns:
    """The columns that the consumers of a PCollection need, once they have all been applied."""
    known: dict[int, Sequence[RequiredColumns]] = {}

    def needed_of(tables: list[Any]) -> RequiredColumns:
        needs = [need for each in tables for need in needs_of(each)]
        if not needs or None in needs:
            return None
        return frozenset().union(*(need or () for need in needs))

    def needs_of(each: Any) -> Iterator[RequiredColumns]:
        for step, declares_needs in find_consumers(each, _declares_needs):
            if not declares_needs:
                yield None
                continue
            if id(step) not in known:
                # Where a step hands its input on as it is, those consumers are counted already.
                made = [output for output in step.outputs.values() if output is not each]
                downstream = needed_of(made) if made or not step.outputs else frozenset()
                known[id(step)] = _declared(step, downstream)
            needs = zip(step.inputs, known[id(step)], strict=True)
            yield from (need for given, need in needs if given is each)

    return needed_of([table])


def _declared(step: Any, downstream: RequiredColumns) -> Sequence[RequiredColumns]:
    if hasattr(step.transform, "needed_of_each"):
        return list(step.transform.needed_of_each(downstream, *map(get_outline, step.inputs)))
    return [step.transform.needed_columns(downstream)] * len(step.inputs)


def _declares_needs(transform: Any) -> bool:
    return hasattr(transform, "needed_columns") or hasattr(transform, "needed_of_each")


def find_consumers(table: Any, has_hook: Callable[[Any], bool]) -> Iterator[tuple[Any, bool]]:
    """The steps that consume `table`, each with whether `has_hook` is true of its transform.

    They are the outermost steps that have the hook, and the primitive steps outside of those.
    """

    def search_parts(parent: Any) -> Iterator[tuple[Any, bool]]:
        for step in parent.parts:
            if _among(table, step.inputs) and has_hook(step.transform):
                yield step, True
            elif step.parts or _among(table, step.outputs.values()):
                yield from search_parts(step)
            elif _among(table, (*step.inputs, *(at.pvalue for at in step.side_inputs))):
                yield step, False

    return search_parts(table.pipeline.transforms_stack[0])


def _among(table: Any, tables: Any) -> bool:
    return any(table is each for each in tables)
