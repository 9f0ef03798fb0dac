import io
from functools import partial

import pytest

from monoidal import patterns, runners
from monoidal._internal.errors import MonoidalError

EDGES = [(1, 2)]
iterate = partial(patterns.iterate, engine=partial(runners.pipeline, "direct"))
components = partial(iterate, patterns.Components(), EDGES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(patterns.MapReduce, None, None), "`mapper` must be callable; got None"),
        (partial(patterns.MapReduce, len, "sum"), "`reducer` must be callable; got 'sum'"),
        (partial(patterns.MapReduce, len, sum, True), "`combiner` must be callable"),
        (partial(patterns.MapReduce, len, sum, None, 4), "`partitioner` must be callable"),
        (partial(patterns.SecondarySort, "a", "b", "c"), "`reducer` must be callable"),
        (partial(patterns.WordCount, None), "the name of a column"),
        (partial(patterns.Cooccurrence, 2), "the name of a column"),
        (partial(patterns.InvertedIndex, ["a", "b"]), "the name of a column"),
        (partial(patterns.WordCount, pattern=b"a+"), "`pattern` must be a string"),
        (partial(patterns.NearDuplicates, None, "text"), "the name of a column"),
        (
            partial(patterns.NearDuplicates, "a", "b", "0.8"),
            "`threshold` must be a number from 0.01 to 1",
        ),
        (partial(patterns.PageRank, None), "`damping` must be a number from 0 to 1"),
        (
            partial(patterns.PageRank, tolerance=float("nan")),
            "`tolerance` must be a number of at least 0;",
        ),
        (partial(patterns.WriteTimr, None), "a path or a binary file"),
        (partial(patterns.WriteTimr, io.StringIO()), "a path or a binary file"),
        (partial(iterate, patterns.Components, EDGES), "expected an Algorithm"),
        (
            partial(iterate, patterns.Components(), None),
            "a graph must be a path, a table or tuples",
        ),
        (partial(components, iterations=1.5), "`iterations` must be an integer of at least 0"),
        (partial(components, max_iterations="9"), "`max_iterations` must be an integer"),
        (partial(components, checkpoints="3,5"), "`checkpoints` must be an integer"),
        (partial(components, work_dir=True), "`work_dir` must be the path of a directory"),
        (partial(components, engine="flink"), "`engine` must be callable; got 'flink'"),
        (partial(components, on_round=[]), "`on_round` must be callable"),
        (partial(components, output=io.BytesIO()), "`output` must be a path"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(MonoidalError, match=message):
        call()
