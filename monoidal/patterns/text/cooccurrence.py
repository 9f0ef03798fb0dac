"""Co-occurrence counts and relative frequencies, by pairs and by stripes."""

from collections.abc import Callable, Iterator
from functools import partial

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import make_unknown_name_error
from monoidal._internal.validation import validate_integer
from monoidal.monoids import Count, Counts
from monoidal.monoids.execution.state_table import StateTable
from monoidal.patterns.text.stripes import Stripes, iter_stripes
from monoidal.patterns.text.text_transform import TextTransform, tokenize_frame
from monoidal.pipelines.aggregation.map_and_merge import MapAndMerge
from monoidal.pipelines.metrics import count_rows
from monoidal.pipelines.stages.partitioners import HashPartition
from monoidal.pipelines.stages.sorted_shuffle import ReduceInOrder
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.sorting.row_order import RowOrder

_METHODS = ("pairs", "stripes")
#: The neighbor of a marginal count, written `*` in textbooks. It sorts before every word.
_MARGINAL = ""

_PAIR_TABLE = StateTable(Count().plan, key_count=2)
_STRIPE_TABLE = StateTable(Counts().plan, key_count=1)


class Cooccurrence(TextTransform):
    """Count co-occurrences. The output columns are `word`, `neighbor` and `count`.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create(["ha ha ha"]) | Cooccurrence(window=1) | beam.Map(print)
    {'word': 'ha', 'neighbor': 'ha', 'count': 4}

    Args:
        text: As for `WordCount`.
        window: The number of neighbors on each side. The default is all other words of the line.
        method: `pairs` counts by word and neighbor; `stripes` keeps one `Counts` state per word.
        pattern: As for `WordCount`.
        keep_case: As for `WordCount`.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If an argument is invalid, or the input has merging windows. The job fails
            if `text` is not a text column.
    """

    def __init__(
        self,
        text: str = "line",
        *,
        window: int | None = None,
        method: str = "stripes",
        pattern: str | None = None,
        keep_case: bool = False,
        partitions: int | None = None,
    ) -> None:
        super().__init__([text], pattern, keep_case, partitions)
        if method not in _METHODS:
            raise make_unknown_name_error("method", method, _METHODS)
        self._window = None if window is None else validate_integer("window", window)
        self._method = method

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        lines = batches | count_rows("rows_in")
        if self._method == "pairs":
            return self._expand_pairs(lines)
        return self._expand_stripes(lines)

    def _expand_pairs(self, lines: beam.PCollection) -> beam.PCollection:
        mapper = self._create_mapper(_emit_pairs)
        return lines | MapAndMerge(_PAIR_TABLE, mapper, _build_pair_frame, self._partitions)

    def _expand_stripes(self, lines: beam.PCollection) -> beam.PCollection:
        mapper = self._create_mapper(_emit_stripes)
        return lines | MapAndMerge(_STRIPE_TABLE, mapper, _flatten_stripes, self._partitions)

    def _create_mapper(
        self, emit: Callable[[Stripes], pl.DataFrame]
    ) -> Callable[[pl.DataFrame], Iterator[pl.DataFrame]]:
        """Return a mapper that counts the neighbors in a slice of lines and calls `emit`."""
        tokenize = partial(tokenize_frame, self._tokenizer, self._columns)
        count_neighbors = partial(iter_stripes, window=self._window)
        return lambda lines: map(emit, count_neighbors(tokenize(lines)))


class RelativeFrequency(Cooccurrence):
    """Output each `word`, a `neighbor`, and the `frequency` of it among that word's neighbors.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create(["ha ha ha"]) | RelativeFrequency(method="pairs") | beam.Map(print)
    {'word': 'ha', 'neighbor': 'ha', 'frequency': 1.0}

    The arguments and errors are those of `Cooccurrence`. A stripe contains its own marginal. Pairs
    use order inversion: the marginal reaches the reducer first, so the pairs can be streamed.
    """

    def _expand_pairs(self, lines: beam.PCollection) -> beam.PCollection:
        mapper = self._create_mapper(_emit_marginals_and_pairs)
        return (
            lines
            | HashPartition(["word"], self._partitions, mapper)
            | ReduceInOrder(RowOrder.parse(["word", "neighbor"]), _normalize_sorted_pairs)
        )

    def _expand_stripes(self, lines: beam.PCollection) -> beam.PCollection:
        mapper = self._create_mapper(_emit_stripes)
        return lines | MapAndMerge(_STRIPE_TABLE, mapper, _normalize_stripes, self._partitions)


def _emit_pairs(stripes: Stripes) -> pl.DataFrame:
    words, neighbors, counts = stripes.to_pairs()
    return _PAIR_TABLE.build_state_frame([words, neighbors], [counts])


def _emit_stripes(stripes: Stripes) -> pl.DataFrame:
    return _STRIPE_TABLE.build_state_frame([stripes.words], [stripes.to_states()])


def _emit_marginals_and_pairs(stripes: Stripes) -> pl.DataFrame:
    neighbors = pl.repeat(_MARGINAL, len(stripes.words), eager=True)
    marginals = _build_pair_frame(stripes.words, neighbors, stripes.compute_marginals())
    return pl.concat([marginals, stripes.to_pairs()])


def _build_pair_frame(words: pl.Series, neighbors: pl.Series, counts: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"word": words, "neighbor": neighbors, "count": counts})


def _flatten_stripes(words: pl.Series, states: pl.Series) -> pl.DataFrame:
    return Stripes.from_states(words, states).to_pairs()


def _normalize_stripes(words: pl.Series, states: pl.Series) -> pl.DataFrame:
    stripes = Stripes.from_states(words, states)
    marginals = stripes.compute_marginals()[stripes.entries_by_word.ids]
    return _divide_by_marginals(stripes.to_pairs().with_columns(marginal=marginals))


def _normalize_sorted_pairs(sorted_frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Sum the counts of each pair, and divide them by the preceding marginal."""
    count = pl.col("count")
    pair = pl.col("word", "neighbor")
    is_marginal = pl.col("neighbor") == _MARGINAL
    is_last_of_pair = pl.any_horizontal(pair.ne_missing(pair.shift(-1)))
    # Only the latest marginal and the last pair, which may continue, pass to the next frame.
    carried_rows: list[pl.DataFrame] = []
    for frame in sorted_frames:
        rows = pl.concat([*carried_rows, frame])
        prefix_sums = rows.with_columns(count.cum_sum()).filter(is_last_of_pair)
        totals = prefix_sums.with_columns(count - count.shift(fill_value=0))
        carried_rows = [totals.filter(is_marginal).tail(1), totals.tail(1).filter(~is_marginal)]
        totals = totals.with_columns(marginal=pl.when(is_marginal).then(count).forward_fill())
        yield _divide_by_marginals(totals.head(-1).filter(~is_marginal))
    yield _divide_by_marginals(totals.tail(1))


def _divide_by_marginals(pairs: pl.DataFrame) -> pl.DataFrame:
    # Polars may multiply by a reciprocal, which rounds twice.
    frequencies = to_readonly_array(pairs["count"]) / to_readonly_array(pairs["marginal"])
    return pairs.select("word", "neighbor", frequency=pl.Series(frequencies))
