"""The base class of the patterns that tokenize a text column."""

from functools import partial

import apache_beam as beam
import polars as pl

from monoidal._internal.validation import to_name_list
from monoidal.monoids.inputs.items import Items
from monoidal.patterns.text.tokenizer import Tokenizer
from monoidal.pipelines.batch_transform import BatchTransform
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.pipelines.stages.frame_transforms import map_frames
from monoidal.values.column_uses import ColumnUses, Use

#: The size of text that is tokenized at once, chosen so that its words stay in the CPU cache.
_SLICE_BYTES = 3 << 20


class TextTransform(BatchTransform):
    """Accepts batches, rows or strings."""

    text_column: str

    def __init__(
        self, columns: list[str], pattern: str | None, keep_case: bool, partitions: int | None
    ) -> None:
        """`columns` are the text column and, in some patterns, the document id column."""
        super().__init__()
        self._columns = to_name_list(columns)
        self.text_column = columns[0]
        self._tokenizer = Tokenizer(pattern, keep_case)
        self._partitions = validate_partition_count(partitions)

    def needed_columns(self, downstream: RequiredColumns) -> RequiredColumns:
        return frozenset(self._columns)

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [ColumnUses.from_names(self._columns, Use.KEY)]

    def _create_tokenize_step(self) -> beam.PTransform:
        tokenize = partial(tokenize_frame, self._tokenizer, self._columns)
        return "Tokenize" >> map_frames(tokenize, _SLICE_BYTES)


def tokenize_frame(tokenizer: Tokenizer, columns: list[str], frame: pl.DataFrame) -> pl.DataFrame:
    """Return `Tokenizer.tokenize` of the first of `columns`, with any second as `document`."""
    texts, *id_columns = (Items(frame).get_field(name).column for name in columns)
    words = tokenizer.tokenize(texts)
    if not id_columns:
        return words
    return words.with_columns(document=id_columns[0].gather(words["row"]))
