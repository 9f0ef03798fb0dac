"""The inverted index."""

import apache_beam as beam

from monoidal.monoids import Count, Record
from monoidal.patterns.text.text_transform import TextTransform
from monoidal.pipelines import Aggregate


class InvertedIndex(TextTransform):
    """Output the postings: each `word`, a `document` that contains it, and its `count` there.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     pages = p | beam.Create([{"url": "a.html", "body": "Tick, tick"}])
    ...     _ = pages | InvertedIndex("url", "body") | beam.Map(print)
    {'word': 'tick', 'document': 'a.html', 'count': 2}

    Args:
        document: The document id column. A document may have many rows, as with
            `Read(..., file_column="document")`.
        text: As for `WordCount`.
        pattern: As for `WordCount`.
        keep_case: As for `WordCount`.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If an argument is invalid. The job fails if a column does not exist.
    """

    def __init__(
        self,
        document: str = "document",
        text: str = "line",
        *,
        pattern: str | None = None,
        keep_case: bool = False,
        partitions: int | None = None,
    ) -> None:
        super().__init__([text, document], pattern, keep_case, partitions)

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        count = Aggregate(Record(count=Count()), ["word", "document"], partitions=self._partitions)
        return batches | self._create_tokenize_step() | count
