import ast
import re
from pathlib import Path

import pytest
import typer.main

import monoidal
from monoidal._internal.errors import format_argument
from monoidal.cli.app import _list_flags, app
from monoidal.cli.output.flag_names import replace_parameters_with_flags

FLAGS = set(_list_flags(typer.main.get_command(app)))
PACKAGE_DIRECTORY = Path(monoidal.__file__).parent


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`skip_lines`", "--skip-lines"),
        (format_argument("skip_lines", 2), "--skip-lines 2"),
        (format_argument("header", True), "--header"),
        (format_argument("header", False), "--no-header"),
        (format_argument("quote", ""), "--quote none"),
        (format_argument("delimiter", "\t"), "--delimiter tab"),
        (format_argument("comment", "#"), "--comment '#'"),
        (format_argument("columns", ["a", "b"]), "--columns a,b"),
        (format_argument("types", {"zip code": "text"}), "--type 'zip code=text'"),
        ("`max_bytes=1`", "`max_bytes=1`"),
        ("the value '`by=a b`'", "the value '`by=a b`'"),
    ],
)
def test_parameter_is_shown_as_flag(message, expected):
    assert replace_parameters_with_flags(message, FLAGS) == expected


def test_library_strings_name_no_flag():
    occurrences = [
        (path.name, flag)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "cli")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in re.findall(r"--[\w-]+", node.value)
        if flag in FLAGS
    ]
    assert occurrences == []
