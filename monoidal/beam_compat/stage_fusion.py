"""Keeps the embedded runner from fusing steps into stages that wait for each other's side inputs.

Beam checks only that a stage does not wait for its own output. If a step after source A has a side
input from source B and the reverse, it fuses each step with its source, and neither stage starts.
Importing this module installs the check.
"""

from collections.abc import Iterable
from typing import Any

from apache_beam.runners.portability.fn_api_runner import translations

type _Stage = Any

_fuse_greedily = translations.greedily_fuse


def _fuse_without_cycles(stages: Iterable[_Stage], context: Any) -> Any:
    stages = list(stages)
    _force_roots(translations.sort_stages(stages, context))
    return _fuse_greedily(stages, context)


def _force_roots(sorted_stages: list[_Stage]) -> None:
    """Set `forced_root` on each stage whose side input waits for the root of its main input."""
    roots: dict[_Stage, _Stage] = {}
    roots_by_table: dict[str, _Stage] = {}
    awaited_roots: dict[_Stage, set[_Stage]] = {}
    for stage in sorted_stages:
        side_inputs = set(stage.side_inputs())
        inputs = {table for transform in stage.transforms for table in transform.inputs.values()}
        main_roots = {roots_by_table[table] for table in inputs - side_inputs}
        side_roots = {roots_by_table[table] for table in side_inputs}
        if main_roots & _find_reachable(side_roots, awaited_roots):
            stage.forced_root = True
        if len(main_roots) == 1 and not (stage.forced_root or stage.must_follow):
            (root,) = main_roots
            awaited_roots[root] |= side_roots
        else:
            root = stage
            predecessors = {roots[other] for other in stage.must_follow if other in roots}
            awaited_roots[root] = main_roots | side_roots | predecessors
        roots[stage] = root
        for transform in stage.transforms:
            roots_by_table |= dict.fromkeys(transform.outputs.values(), root)


def _find_reachable(starts: set[_Stage], edges: dict[_Stage, set[_Stage]]) -> set[_Stage]:
    reachable: set[_Stage] = set()
    frontier = starts
    while frontier:
        reachable |= frontier
        frontier = {target for stage in frontier for target in edges[stage]} - reachable
    return reachable


translations.greedily_fuse = _fuse_without_cycles
