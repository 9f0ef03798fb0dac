"""The tree of cached states. Its shape depends on the input's paths, never on earlier runs.

Runs of siblings end where a hash of the path says so, as in content-defined chunking. Adding or
removing a file therefore changes only the nodes near its path to the root.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import mmh3

from monoidal.pipelines.incremental.cache_directory import STATES_SUFFIX
from monoidal.pipelines.incremental.fingerprints import compute_digest

MAX_CHILDREN = 16


@dataclass
class Node[Input]:
    """The states of `input` if this is a leaf, and otherwise the merged states of `children`."""

    #: The name of its cache entry: a digest of everything that the states depend on.
    name: str
    #: The last path below it, which determines whether it is the last child of its parent.
    last_path: str
    #: The input files below it, except those of leaves that this run is known to compute.
    reused_file_count: int
    input: Input | None = None
    children: Sequence[Node[Input]] = ()


def get_node_name(*dependencies: object) -> str:
    return compute_digest(*dependencies) + STATES_SUFFIX


def split_into_runs[T](
    items: Iterable[T], get_path: Callable[[T], str], max_length: int, seed: int = 0
) -> Iterator[list[T]]:
    """Yield runs of up to `max_length` items. About one path in `max_length` ends a run early.

    >>> [len(run) for run in split_into_runs("abcdefghij", str, 4)]
    [4, 4, 2]
    """
    run = []
    for item in items:
        run.append(item)
        path_hash = mmh3.hash(get_path(item).encode(errors="surrogateescape"), seed)
        if len(run) == max_length or path_hash % max_length == 0:
            yield run
            run = []
    if run:
        yield run


def build_roots[Input](leaves: list[Node[Input]]) -> list[Node[Input]]:
    """Return the top level of the tree over `leaves`, which has at most `MAX_CHILDREN` nodes."""
    nodes = leaves
    level = 0
    while len(nodes) > MAX_CHILDREN:
        level += 1
        runs = split_into_runs(nodes, lambda node: node.last_path, MAX_CHILDREN, seed=level)
        nodes = list(map(_create_parent, runs))
    return nodes


def _create_parent[Input](children: list[Node[Input]]) -> Node[Input]:
    if len(children) == 1:
        return children[0]
    name = get_node_name([child.name for child in children])
    file_count = sum(child.reused_file_count for child in children)
    return Node(name, children[-1].last_path, file_count, children=children)


def iter_names[Input](nodes: Iterable[Node[Input]]) -> Iterator[str]:
    for node in nodes:
        yield node.name
        yield from iter_names(node.children)


def take_missing_leaves[Input](
    nodes: Iterable[Node[Input]], cached_names: Container[str]
) -> Iterator[Node[Input]]:
    """Yield the leaves that no cached node covers, and remove their files from the counts."""
    for node in nodes:
        if node.name in cached_names:
            continue
        if node.input is not None:
            yield node
        yield from take_missing_leaves(node.children, cached_names)
        node.reused_file_count = sum(child.reused_file_count for child in node.children)
