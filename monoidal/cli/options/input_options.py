"""The options that every command shares for reading files."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monoidal._internal.errors import MonoidalError
from monoidal.cli.options.declaration import declare_option
from monoidal.cli.options.pipes import replace_pipes_with_copies

if TYPE_CHECKING:
    from monoidal.pipelines.io.read import Read

declare_input_option = partial(declare_option, panel="Input")

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILES...",
        help="Files, directories or globs; - for standard input.",
        show_default=False,
    ),
]
Format = Annotated[
    str | None,
    declare_input_option(
        "--format",
        "NAME",
        "csv, tsv, jsonl, parquet, arrow, avro or text, if the extension does not identify it.",
    ),
]
Delimiter = Annotated[
    str | None,
    declare_input_option("--delimiter", "CHAR", "The character between fields, or 'tab'."),
]
Encoding = Annotated[
    str | None,
    declare_input_option("--encoding", "NAME", "For text that is not UTF-8, such as cp1252."),
]
Nulls = Annotated[
    list[str] | None,
    declare_input_option("--null", "TEXT", "Text that means null in any column. Repeatable."),
]
Types = Annotated[
    list[str] | None,
    declare_input_option(
        "--type",
        "COL=TYPE",
        "text, int, int128, float, decimal, decimal-comma, bool, date, datetime or instant."
        " Repeatable.",
    ),
]
DateFormat = Annotated[
    str | None,
    declare_input_option("--date-format", "FORMAT", "How dates are written, such as %d/%m/%Y."),
]
Header = Annotated[
    bool | None,
    declare_input_option(
        "--header/--no-header",
        None,
        "Whether the first row names the columns. If not, they are column_1, column_2...",
    ),
]
SkipLines = Annotated[
    int | None,
    declare_input_option(
        "--skip-lines", "N", "The number of lines above the header; 0 for no title."
    ),
]
Quote = Annotated[
    str | None,
    declare_input_option("--quote", "CHAR", "The character that encloses fields, or 'none'."),
]
Escape = Annotated[
    str | None,
    declare_input_option(
        "--escape", "CHAR", "The character before a quote in a quoted field, such as \\."
    ),
]
Totals = Annotated[
    str | None, declare_input_option("--totals", "drop|keep", "What to do with rows of totals.")
]
EmptyRows = Annotated[
    str | None,
    declare_input_option("--empty-rows", "drop|keep", "What to do with rows of empty fields."),
]
RepeatedHeaders = Annotated[
    str | None,
    declare_input_option(
        "--repeated-headers", "drop|keep", "What to do with rows that equal the header."
    ),
]
BadRows = Annotated[
    str | None,
    declare_input_option("--bad-rows", "FILE", "Write rejected rows to this file and continue."),
]


#: The fields of a `Job` that describe the layout of delimited text.
LAYOUT_OPTIONS = (
    "delimiter",
    "header",
    "skip_lines",
    "quote",
    "escape",
    "totals",
    "empty_rows",
    "repeated_headers",
)
READ_OPTIONS = (*LAYOUT_OPTIONS, "format", "encoding", "null", "types", "date_format", "bad_rows")


def create_read(files: Sequence[str], **options: Any) -> Read:
    """Build a `Read` from `files` and from `options` as the command line spells them."""
    from monoidal.pipelines.io.read import Read

    return Read(replace_pipes_with_copies(files), **parse_options(options))


def parse_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `types`, `delimiter` and `quote` from their command-line spellings."""
    parsed_options = dict(options)
    parsed_options["types"] = dict(map(parse_type_declaration, options.get("types") or ()))
    if options.get("delimiter") in ("tab", r"\t"):
        parsed_options["delimiter"] = "\t"
    if options.get("quote") == "none":
        parsed_options["quote"] = ""
    return parsed_options


def parse_type_declaration(text: str) -> tuple[str, str]:
    column, _, type_name = text.rpartition("=")
    if not column:
        raise MonoidalError(f"--type must be COL=TYPE, such as zip=text; got {text!r}")
    return column, type_name
