"""`WordCount`, `InvertedIndex`, `Cooccurrence` and `RelativeFrequency`."""

from collections import Counter
from random import Random

import apache_beam as beam
import pytest
from apache_beam.transforms.window import FixedWindows, Sessions, SlidingWindows

from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.patterns import Cooccurrence, InvertedIndex, RelativeFrequency, WordCount
from monoidal.patterns.text import stripes, text_transform
from monoidal.patterns.text.word_count import COMBINE_MODES
from tests.patterns.text.oracles import compute_frequencies, count_pairs, split_words
from tests.support.pipelines import collect_case, collect_cases
from tests.support.sources import make_batches


def make_lines(line_count):
    random = Random(1)
    vocabulary = ["The", "the", "don't", "café", "हिन्दी", "antidisestablishmentarianism", "42"]
    vocabulary += [f"w{number}" for number in range(40)]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]
    return [
        ", ".join(random.choices(vocabulary, weights, k=random.randrange(9)))
        for _ in range(line_count)
    ]


LINES = [*make_lines(300), None, "alone"]
ROWS = [{"page": index % 7 or None, "line": line} for index, line in enumerate(LINES)]
BATCHES = make_batches(ROWS, 40)


def to_sorted_tuples(values_by_key):
    return sorted((*key, value) for key, value in values_by_key.items())


def assert_output_matches(output, values_by_key, source):
    assert sorted(output.tuples) == to_sorted_tuples(values_by_key)
    assert output.counters["rows_out"] == len(values_by_key)
    assert set(map(type, output.elements)) == {type(source[0])}


@pytest.mark.parametrize(
    ("workers", "source", "combine"),
    [(1, ROWS, "in-mapper"), *((3, BATCHES, combine) for combine in COMBINE_MODES)],
)
def test_word_count_matches_sequential_count(workers, source, combine):
    output = collect_case(source, WordCount(combine=combine, partitions=3), workers=workers)
    expected = Counter((word,) for line in LINES for word in split_words(line))
    assert_output_matches(output, expected, source)


@pytest.mark.parametrize(
    ("transform_type", "oracle"),
    [(Cooccurrence, count_pairs), (RelativeFrequency, compute_frequencies)],
)
@pytest.mark.parametrize(
    ("workers", "source", "method", "window"),
    [
        (1, ROWS, "stripes", 2),
        (3, BATCHES, "pairs", 2),
        (3, BATCHES, "stripes", None),
        (3, BATCHES, "pairs", None),
    ],
)
def test_cooccurrence_matches_sequential_count(
    workers, source, method, window, transform_type, oracle, monkeypatch
):
    monkeypatch.setattr(stripes, "_ENTRIES_PER_CHUNK", 200)
    transform = transform_type(method=method, window=window, partitions=workers + 1)
    output = collect_case(source, transform, workers=workers)
    assert_output_matches(output, oracle(LINES, window), source)


@pytest.mark.parametrize(("workers", "source"), [(1, ROWS), (3, BATCHES)])
def test_inverted_index_matches_sequential_count(workers, source):
    output = collect_case(source, InvertedIndex("page", partitions=3), workers=workers)
    postings = Counter((word, row["page"]) for row in ROWS for word in split_words(row["line"]))
    assert Counter(output.tuples) == Counter((*key, count) for key, count in postings.items())


def test_combining_and_stripes_reduce_shuffle(tmp_path, monkeypatch):
    monkeypatch.setattr(text_transform, "_SLICE_BYTES", 20_000)
    monkeypatch.setattr("monoidal.pipelines.stages.partitioners.SLICE_BYTES", 60_000)
    lines = make_lines(4_000)
    path = tmp_path / "in.txt"
    path.write_text("\n".join(lines))
    transforms = {combine: WordCount(combine=combine) for combine in COMBINE_MODES}
    transforms["pairs"] = Cooccurrence(method="pairs", partitions=4)
    transforms["stripes"] = Cooccurrence(method="stripes", partitions=4)
    outputs = collect_cases({name: (mp.Read(path), transforms[name]) for name in transforms})
    row_counts = {name: output.counters["rows_shuffled"] for name, output in outputs.items()}
    sizes = {name: output.counters["bytes_shuffled"] for name, output in outputs.items()}
    words = [word for line in lines for word in split_words(line)]
    assert row_counts["none"] == len(words) > 20 * row_counts["combiner"]
    assert row_counts["combiner"] > 3 * row_counts["in-mapper"]
    assert row_counts["in-mapper"] <= len(set(words)) + 2  # Two field names are shuffled too.
    assert sizes["none"] > 10 * sizes["combiner"] > 30 * sizes["in-mapper"]
    assert count_pairs(lines, None).total() > 5 * row_counts["pairs"] > 100 * row_counts["stripes"]
    assert sizes["pairs"] > 1.5 * sizes["stripes"]


def test_order_inversion_streams_neighbors_of_one_word(monkeypatch):
    monkeypatch.setattr("monoidal.pipelines.stages.sorted_shuffle.DEFAULT_SORT_BYTES", 4_000)
    lines = [f"hub spoke{number % 900}" for number in range(2_000)]
    batches = make_batches([{"line": line} for line in lines], 500)
    output = collect_case(batches, RelativeFrequency(method="pairs", partitions=1), workers=3)
    assert sorted(output.tuples) == to_sorted_tuples(compute_frequencies(lines, None))
    assert max(map(len, output.elements)) < 200


def test_long_line_is_counted_without_enumerating_pairs():
    output = collect_case(["a b " * 200_000], Cooccurrence())
    same_word_count = 200_000 * 199_999
    other_word_count = 200_000**2
    assert sorted(output.tuples) == [
        ("a", "a", same_word_count),
        ("a", "b", other_word_count),
        ("b", "a", other_word_count),
        ("b", "b", same_word_count),
    ]


@pytest.mark.parametrize(
    ("transform", "expected_columns"),
    [
        *((WordCount(combine=combine), "word count") for combine in COMBINE_MODES),
        (InvertedIndex(), "word document count"),
        (Cooccurrence(method="pairs"), "word neighbor count"),
        (Cooccurrence(method="stripes"), "word neighbor count"),
        (RelativeFrequency(method="pairs"), "word neighbor frequency"),
        (RelativeFrequency(method="stripes"), "word neighbor frequency"),
    ],
)
def test_text_without_words_outputs_empty_batch_with_columns(transform, expected_columns):
    output = collect_case(make_batches([{"document": 1, "line": "?!"}], 1), transform)
    assert not output.rows
    assert {" ".join(batch.frame.columns) for batch in output.elements} == {expected_columns}


def collect_windowed_rows(windows, transform):
    """Return each output row as a tuple, preceded by the start of its window."""
    return collect_case(
        [("a b", 1), ("a", 7), ("b b", 30)],
        beam.MapTuple(beam.window.TimestampedValue),
        beam.WindowInto(windows),
        transform,
        beam.Map(lambda row, window=beam.DoFn.WindowParam: (int(window.start), *row.values())),
    ).elements


@pytest.mark.parametrize(
    ("windows", "transform", "expected"),
    [
        (
            SlidingWindows(10, 5),
            WordCount(combine="combiner"),
            [
                (-5, "a", 1),
                (-5, "b", 1),
                (0, "a", 2),
                (0, "b", 1),
                (5, "a", 1),
                (25, "b", 2),
                (30, "b", 2),
            ],
        ),
        (Sessions(10), WordCount(), [(1, "a", 2), (1, "b", 1), (30, "b", 2)]),
        (FixedWindows(10), Cooccurrence(), [(0, "a", "b", 1), (0, "b", "a", 1), (30, "b", "b", 2)]),
    ],
    ids=["sliding", "sessions", "fixed"],
)
def test_results_are_per_window(windows, transform, expected):
    assert sorted(collect_windowed_rows(windows, transform)) == expected


def test_cooccurrence_rejects_merging_windows():
    with pytest.raises(MonoidalError, match="windows that do not merge"):
        collect_windowed_rows(Sessions(10), Cooccurrence())


@pytest.mark.parametrize(
    ("transform_type", "options", "message"),
    [
        (WordCount, {"combine": "inmapper"}, "did you mean 'in-mapper'"),
        (WordCount, {"pattern": "(a"}, r"^'\(a' is not a regular expression: unclosed group$"),
        (Cooccurrence, {"window": 0}, "`window` must be an integer of at least 1"),
        (Cooccurrence, {"method": "stripe"}, "did you mean 'stripes'"),
    ],
)
def test_invalid_option_is_rejected(transform_type, options, message):
    with pytest.raises(MonoidalError, match=message):
        transform_type(**options)


@pytest.mark.parametrize(
    ("row", "message"),
    [({"lines": "a"}, "did you mean 'lines'"), ({"line": ["a"]}, "must contain only text")],
)
def test_invalid_text_column_is_rejected(row, message):
    with pytest.raises(MonoidalError, match=message):
        collect_case([row], WordCount())
