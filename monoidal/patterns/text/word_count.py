"""Word count without a combiner, with one, and with in-mapper combining."""

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import make_unknown_name_error
from monoidal.monoids import Count, Record
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items
from monoidal.patterns.text.text_transform import TextTransform
from monoidal.pipelines import Aggregate
from monoidal.pipelines.aggregation.map_and_merge import MapAndMerge
from monoidal.pipelines.metrics import count_rows

COMBINE_MODES = ("none", "combiner", "in-mapper")
_COUNT_TABLE = StateTable(Count().plan, key_count=1)


class WordCount(TextTransform):
    """Count the words of a text column. The output columns are `word` and `count`.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create(["Tick, tick"]) | WordCount() | beam.Map(print)
    {'word': 'tick', 'count': 2}

    Args:
        text: The name of the text column. Elements that are strings are accepted too.
        combine: `none` shuffles every word, `combiner` the counts of each slice of text, and
            `in-mapper` the counts of all text that a mapper has read.
        pattern: A regular expression that matches a word. The default is a run of Unicode letters,
            digits and marks, with inner apostrophes.
        keep_case: Whether `The` and `the` are different words. Otherwise, words are lowercased.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If an argument is invalid. The job fails if `text` is not a text column.
    """

    def __init__(
        self,
        text: str = "line",
        *,
        combine: str = "in-mapper",
        pattern: str | None = None,
        keep_case: bool = False,
        partitions: int | None = None,
    ) -> None:
        super().__init__([text], pattern, keep_case, partitions)
        if combine not in COMBINE_MODES:
            raise make_unknown_name_error("combine mode", combine, COMBINE_MODES)
        self._combine = combine

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        words = batches | self._create_tokenize_step()
        if self._combine == "in-mapper":
            return words | Aggregate(Record(count=Count()), "word", partitions=self._partitions)
        mapper = _emit_partial_counts if self._combine == "combiner" else _emit_ones
        sum_counts = MapAndMerge(_COUNT_TABLE, mapper, _build_output, self._partitions)
        return words | count_rows("rows_in") | sum_counts


def _emit_ones(words: pl.DataFrame) -> list[pl.DataFrame]:
    frame = _COUNT_TABLE.build_row_frame([words["word"]], Items(words))
    assert frame is not None  # `Count` runs no user code.
    return [frame]


def _emit_partial_counts(words: pl.DataFrame) -> list[pl.DataFrame]:
    return [_COUNT_TABLE.aggregate_by_keys([words["word"]], Items(words))]


def _build_output(words: pl.Series, counts: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"word": words, "count": counts})
