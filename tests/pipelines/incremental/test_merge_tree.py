"""The shape of the tree: a change of one leaf changes few nodes."""

import pytest

from monoidal.pipelines.incremental.merge_tree import MAX_CHILDREN, Node, build_roots, iter_names

PATHS = [f"events/{day:05}.parquet" for day in range(5000)]


def build_tree(paths):
    return build_roots([Node(path, path, 1, input=path) for path in paths])


def iter_inputs(nodes):
    assert len(nodes) <= MAX_CHILDREN
    for node in nodes:
        yield from iter_inputs(node.children) if node.children else [node.input]


@pytest.mark.parametrize("leaf_count", [1, MAX_CHILDREN, MAX_CHILDREN + 1, len(PATHS)])
def test_roots_cover_each_leaf_once(leaf_count):
    roots = build_tree(PATHS[:leaf_count])
    assert list(iter_inputs(roots)) == PATHS[:leaf_count]
    assert sum(root.reused_file_count for root in roots) == leaf_count
    assert len(list(iter_names(roots))) <= 1.25 * leaf_count


@pytest.mark.parametrize("index", [0, 1234, len(PATHS) - 1])
def test_removed_leaf_changes_few_nodes(index):
    old_names = set(iter_names(build_tree(PATHS)))
    new_names = set(iter_names(build_tree(PATHS[:index] + PATHS[index + 1 :])))
    assert len(new_names - old_names) <= 12
