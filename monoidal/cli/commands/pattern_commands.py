"""`monoidal wordcount`, `index`, `cooccur`, `similar`, `sort` and `top`."""

from typing import TYPE_CHECKING, Annotated, Any

from monoidal._internal.errors import MonoidalError
from monoidal.cli.job import Job
from monoidal.cli.options.aggregation_options import By
from monoidal.cli.options.declaration import declare_option, parse_column_names
from monoidal.cli.options.input_options import Files
from monoidal.cli.options.pipes import replace_pipes_with_copies
from monoidal.formats.readers.pipe_names import STANDARD_INPUT

if TYPE_CHECKING:
    import apache_beam as beam

    from monoidal.patterns import Sort
    from monoidal.pipelines import Read

Text = Annotated[
    str | None,
    declare_option("--text", "COL", "Read the files as a table, whose text is this column."),
]
Pattern = Annotated[
    str | None,
    declare_option("--pattern", "REGEX", "The pattern of a word, such as '[^,]+' for baskets."),
]
KeepCase = Annotated[
    bool, declare_option("--keep-case", None, "Do not convert words to lower case.")
]
_ORDER_HELP = "Columns, comma-separated. COL:desc sorts in descending order."


def wordcount(
    job: Job,
    files: Files,
    combine: Annotated[
        str, declare_option("--combine", "WHERE", "none, combiner or in-mapper.")
    ] = "in-mapper",
    text: Text = None,
    pattern: Pattern = None,
    keep_case: KeepCase = False,
) -> None:
    """Count words.

    Example: monoidal wordcount books/
    """
    from monoidal.patterns import WordCount

    read = _create_text_read(job, files, text)
    options = _get_text_options(job, text, pattern, keep_case)
    _run_steps(job, read, WordCount(combine=combine, **options))


def index(
    job: Job,
    files: Files,
    id: Annotated[
        str | None,
        declare_option("--id", "COL", "The column that names a document, if not its file."),
    ] = None,
    text: Text = None,
    pattern: Pattern = None,
    keep_case: KeepCase = False,
) -> None:
    """List the documents that each word is in, and how often.

    Example: monoidal index books/*.txt
    """
    if id is not None and text is None:
        raise MonoidalError("--id needs --text, the table's column of text")

    import polars as pl

    from monoidal.patterns import InvertedIndex
    from monoidal.pipelines.stages.frame_transforms import map_frames

    document_column = id or "source file path"
    read = _create_text_read(job, files, text, file_column=None if id else document_column)
    steps = [InvertedIndex(document_column, **_get_text_options(job, text, pattern, keep_case))]
    if id is None and "-" in files:
        renamed = pl.col("document").replace(STANDARD_INPUT, "-")
        steps.append(map_frames(lambda postings: postings.with_columns(renamed)))
    _run_steps(job, read, *steps)


def cooccur(
    job: Job,
    files: Files,
    window: Annotated[
        int | None,
        declare_option("--window", "N", "Words on each side. By default, the entire line."),
    ] = None,
    method: Annotated[str, declare_option("--method", "NAME", "pairs or stripes.")] = "stripes",
    relative: Annotated[
        bool, declare_option("--relative", None, "Output relative frequencies instead of counts.")
    ] = False,
    text: Text = None,
    pattern: Pattern = None,
    keep_case: KeepCase = False,
) -> None:
    """Count the words that occur near each word.

    Example: monoidal cooccur books/ --window 2 --relative
    """
    from monoidal.patterns import Cooccurrence, RelativeFrequency

    read = _create_text_read(job, files, text)
    transform_class = RelativeFrequency if relative else Cooccurrence
    options = _get_text_options(job, text, pattern, keep_case)
    _run_steps(job, read, transform_class(window=window, method=method, **options))


def similar(
    job: Job,
    files: Files,
    id: Annotated[str, declare_option("--id", "COL", "The column that names a document.")],
    text: Annotated[str, declare_option("--text", "COL", "The column of text.")],
    threshold: Annotated[
        float, declare_option("--threshold", "T", "The minimum Jaccard similarity, up to 1.")
    ] = 0.8,
    shingle: Annotated[
        int, declare_option("--shingle", "N", "The number of words in a shingle.")
    ] = 3,
    pattern: Pattern = None,
    keep_case: KeepCase = False,
) -> None:
    """Find pairs of nearly equal documents.

    Example: monoidal similar posts.jsonl --id url --text body --threshold 0.7
    """
    from monoidal.patterns import NearDuplicates

    read = _create_text_read(job, files, text)
    options = _get_text_options(job, text, pattern, keep_case)
    _run_steps(job, read, NearDuplicates(id, threshold=threshold, shingle=shingle, **options))


def sort(
    job: Job,
    files: Files,
    by: Annotated[list[str], declare_option("--by", "COLS", _ORDER_HELP)],
    group_by: Annotated[
        list[str] | None,
        declare_option("--group-by", "COLS", "Sort within each group of these keys."),
    ] = None,
) -> None:
    """Sort rows. Nulls come last, and ties break by the other columns.

    Example: monoidal sort flights.csv --by dep_delay:desc --group-by carrier
    """
    keys = parse_column_names(group_by)
    order = parse_column_names(by)
    read = _create_sort_read(job, files, keys + order)
    _run_steps(job, read, _create_sort(job, keys, order))


def top(
    job: Job,
    files: Files,
    order: Annotated[list[str], declare_option("--order", "COLS", _ORDER_HELP)],
    by: By = None,
    n: Annotated[int, declare_option("-n", "N", "The number of rows to keep in each group.")] = 10,
) -> None:
    """Keep the first rows of each group in an order.

    Example: monoidal top flights.csv --by carrier --order dep_delay:desc -n 3
    """
    from monoidal.patterns import Top
    from monoidal.storage.paths import is_directory_path

    keys = parse_column_names(by)
    order_columns = parse_column_names(order)
    read = _create_sort_read(job, files, keys + order_columns)
    steps: list[beam.PTransform] = [
        Top(n, order_columns, keys, partitions=job.get_partition_count())
    ]
    if not is_directory_path(job.output or ""):
        steps.append(_create_sort(job, keys, order_columns))
    _run_steps(job, read, *steps)


def _create_sort(job: Job, keys: list[str], order: list[str]) -> Sort:
    """`SecondarySort` tells `Read` that `keys` are keys, but accepts no direction for them."""
    from monoidal.patterns import SecondarySort, Sort

    if not keys or any(key.lower().endswith((":asc", ":desc")) for key in keys):
        return Sort(keys + order, partitions=job.get_partition_count())
    return SecondarySort(keys, order, partitions=job.get_partition_count())


def _create_sort_read(job: Job, files: list[str], order: list[str]) -> Read:
    from monoidal.values.columns.sorting.row_order import RowOrder

    return job.create_read(files, dict(RowOrder.parse(order).columns))


def _create_text_read(job: Job, files: list[str], text: str | None, **options: Any) -> Read:
    """Read files as lines of text, or with `text` as a table in which that column is text."""
    files = replace_pipes_with_copies(files)
    if _has_stored_types(job, files[0]):
        if text is None:
            raise MonoidalError(f"{files[0]} is a table; name its column of text with --text")
        return job.create_read(files, **options)
    if text is None:
        return job.create_read(files, format=job.format or "text", **options)
    return job.create_read(files, types=[*(job.types or ()), f"{text}=text"], **options)


def _has_stored_types(job: Job, path: str) -> bool:
    from monoidal.formats.read_options import ReadOptions
    from monoidal.formats.readers.reader_factory import BINARY_FORMATS, detect_binary_format
    from monoidal.pipelines import Read
    from monoidal.pipelines.io.storage_factory import get_storage_for_path

    options = ReadOptions(get_storage=get_storage_for_path)
    format = job.format or detect_binary_format(Read(path).files[0].path, options)
    return format in BINARY_FORMATS


def _get_text_options(
    job: Job, text: str | None, pattern: str | None, keep_case: bool
) -> dict[str, Any]:
    return {
        "text": text or "line",
        "pattern": pattern,
        "keep_case": keep_case,
        "partitions": job.get_partition_count(),
    }


def _run_steps(job: Job, read: Read, *steps: beam.PTransform) -> None:
    with job.open_pipeline() as (pipeline, write):
        table = pipeline | "Read" >> read
        for step in steps:
            table |= step
        table | write
