"""Declaring options, and parsing the list syntax that several of them share."""

from collections.abc import Sequence

import typer
from typer.models import OptionInfo


def declare_option(
    flag: str, metavar: str | None, help: str, panel: str | None = None
) -> OptionInfo:
    """Return the `Annotated` metadata of an option. `panel` is its section in `--help`."""
    option: OptionInfo = typer.Option(flag, metavar=metavar, help=help, rich_help_panel=panel)
    return option


def parse_column_names(values: Sequence[str] | None) -> list[str]:
    """Return the names in a repeatable option such as `--by carrier,month`."""
    names = [name.strip() for value in values or () for name in value.split(",")]
    return [name for name in names if name]
