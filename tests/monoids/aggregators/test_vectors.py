import math
import statistics
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.values.columns.conversion import to_object_column
from monoidal.values.columns.grouping import Groups
from tests.support.aggregation import (
    add_each,
    aggregate_by_group,
    assert_paths_agree,
    build_group_states,
    evaluate_all_paths,
)

BOTH = m.Record(sum=m.VectorSum(), mean=m.VectorMean())
EMBEDDINGS = np.random.default_rng(0).normal(size=(700, 100)).astype(np.float32)


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(
        "monoidal.monoids.aggregators.vector_accumulator._COMPONENTS_PER_BLOCK", 999
    )


@pytest.mark.parametrize("dtype", [pl.Array(pl.Float32, 100), pl.List(pl.Float32)], ids=str)
def test_centroids_are_rounded_once(dtype):
    frame = pl.DataFrame({"g": np.arange(700) % 7, "v": pl.Series(EMBEDDINGS).cast(dtype)})
    expected = {key: list(map(statistics.mean, EMBEDDINGS[key::7].T.tolist())) for key in range(7)}
    assert aggregate_by_group(m.VectorMean("v"), frame) == expected


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.ndarray.tolist, pl.Series, lambda matrix: map(str, matrix.tolist())],
    ids=["matrix", "lists", "column", "text"],
)
def test_every_container_gives_the_exact_sum(convert):
    assert m.VectorSum()(convert(EMBEDDINGS)) == list(map(math.fsum, EMBEDDINGS.T.tolist()))


@pytest.mark.parametrize(
    "components",
    [[0.1, -1e100, 1e100, math.inf], [1, 2**62], [Decimal("0.10"), Decimal("7.25")], [True]],
    ids=["floats", "integers", "decimals", "booleans"],
)
def test_scalar_and_vectorized_paths_agree(components):
    vectors = np.random.default_rng(1).choice([*components, None], (500, 3)).tolist()
    assert_paths_agree(BOTH, vectors, [0, 1, 1, 1, 2, 9, 400, 0])


@pytest.mark.parametrize(
    ("vectors", "total", "mean"),
    [
        ([[1, None, None], [2, 5, None], None], [3, 5, None], [1.5, 5.0, None]),
        ([[None], [1.5, 2]], [1.5, 2], [1.5, 2.0]),
        ([[None, None]], None, None),
        ([None], None, None),
        ([[2**62]] * 4, [2**64], [2.0**62]),
    ],
)
def test_nulls_and_types(vectors, total, mean):
    assert set(map(repr, evaluate_all_paths(BOTH, vectors))) == {repr({"sum": total, "mean": mean})}


def test_keys_may_differ_in_length():
    frame = pl.DataFrame({"g": [1, 2, 1, 2], "v": [[1], [1, 2], [3], [3, 4]]})
    assert aggregate_by_group(m.VectorSum("v"), frame) == {1: [4], 2: [4, 6]}


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1, 2], [1, 2, 3]], "equal lengths; got 2 and 3"),
        ([[1], []], r"\[\] is not a non-empty list"),
        ([1, 2], "1 is not a non-empty list"),
        (["[1,", "[1,"], "is not a non-empty list"),
        ([["a"], ["a"]], "'a'.* not (a )?number"),
        ([[[1]], [[1]]], r"\[1\] is not a number"),
    ],
)
@pytest.mark.parametrize("batches", [None, 1, 2])
def test_invalid_vectors_are_rejected(vectors, message, batches):
    with pytest.raises(m.MonoidalError, match=message):
        BOTH(vectors) if batches is None else build_group_states(BOTH, vectors, [0, 0], 1, batches)


@pytest.mark.parametrize("remaining_count", [0, 1])
def test_subtraction_equals_a_fresh_aggregation(remaining_count):
    vectors = [[0.1, None], [math.nan, 1e100], [1.0, 2.0]]
    removed = vectors[remaining_count:]
    expected = BOTH.dumps(add_each(BOTH, vectors[:remaining_count]))
    assert BOTH.dumps(BOTH.subtract(add_each(BOTH, vectors), add_each(BOTH, removed))) == expected
    inverses = BOTH.plan.invert_groups(build_group_states(BOTH, removed, [0] * len(removed), 1))
    parts = [inverses, build_group_states(BOTH, vectors, [0] * 3, 1)]
    (state,) = BOTH.plan.to_states(BOTH.plan.merge_groups(parts, Groups.create_single(2)))
    assert BOTH.dumps(state) == expected


def test_subtraction_below_zero_is_rejected():
    with pytest.raises(m.MonoidalError, match="VectorSum"):
        BOTH.subtract(add_each(BOTH, [[1, None]]), add_each(BOTH, [[1, 2]]))


def test_cells_are_equal_on_both_paths():
    (bound,) = BOTH.plan.accumulators
    (states,) = build_group_states(BOTH, [[0.1, None], [2.0, math.inf], [3.0]], [1, 1, 3], 5)
    cells = encode_states(bound, states)
    assert cells.equals(encode_states(bound, to_object_column(bound.to_states(states))))
    assert bound.to_states(decode_states(bound, cells)) == bound.to_states(states)
    assert list(map(bound.accumulator.state_codec.decode_state, cells)) == bound.to_states(states)
    with pytest.raises(m.MonoidalError, match="complete sums"):
        decode_states(bound, cells.bin.head(9))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'k,v\na,"[1, 0.5]"\na,"[2, 1]"\n'),
        ("a.jsonl", '{"k": "a", "v": [1, 0.5]}\n{"k": "a", "v": [2, 1]}\n'),
    ],
)
def test_command_line_reads_vectors(run_command, working_directory, name, content):
    (working_directory / name).write_text(content)
    output = run_command(f"aggregate {name} --by k -a c=vector_mean(v)").assert_success()
    assert output.replace(" ", "") == 'k,c\na,"[1.5,0.75]"\n'
