"""The names, parameters and command-line options that programs may depend on.

`public_api.txt` has a line for each. Add a line for a new name. Removing or changing a line breaks
programs, and needs an upgrade step in the changelog.
"""

import inspect
import pkgutil
from annotationlib import Format
from pathlib import Path

import pytest
import typer.main

from monoidal.cli.app import app

PUBLIC_PACKAGES = ["catalog", "laws", "monoids", "patterns", "pipelines", "runners", "sketches"]
LINES = Path(__file__).with_name("public_api.txt").read_text().splitlines()
SIGNATURES = [line for line in LINES if line.startswith("monoidal.")]
COMMANDS = [line for line in LINES if line.startswith("monoidal ")]


def format_parameters(function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def iter_command_lines(command, name):
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_command_lines(subcommand, f"{name} {subcommand_name}")
    spellings = [
        spelling
        for parameter in command.params
        for spelling in [*parameter.opts, *parameter.secondary_opts]
    ]
    yield " ".join([name, *sorted(flag for flag in spellings if flag.startswith("-"))])


@pytest.mark.parametrize("line", SIGNATURES, ids=lambda line: line.partition("(")[0])
def test_public_name_exists_with_its_parameters(line):
    name, has_parameters, _ = line.partition("(")
    value = pkgutil.resolve_name(name)
    if has_parameters:
        assert name + format_parameters(value) == line


@pytest.mark.parametrize("package", PUBLIC_PACKAGES)
def test_every_exported_name_is_listed(package):
    module = pkgutil.resolve_name(f"monoidal.{package}")
    exported_names = {f"{module.__name__}.{name}" for name in module.__all__}
    assert exported_names <= {line.partition("(")[0] for line in SIGNATURES}


def test_top_level_exports_its_packages_and_the_error():
    import monoidal

    packages = monoidal.catalog, monoidal.monoids, monoidal.sketches
    expected = {"MonoidalError"}.union(*(package.__all__ for package in packages))
    assert set(monoidal.__all__) == expected


def test_commands_keep_their_options():
    assert sorted(iter_command_lines(typer.main.get_command(app), "monoidal")) == COMMANDS
