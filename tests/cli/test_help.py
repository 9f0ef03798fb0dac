import typer.main

from monoidal.cli.app import app


def list_leaf_commands(command):
    subcommands = getattr(command, "commands", {})
    if not subcommands:
        return [command]
    return [leaf for child in subcommands.values() for leaf in list_leaf_commands(child)]


def test_every_command_has_an_example():
    commands = list_leaf_commands(typer.main.get_command(app))
    assert {"aggregate", "pagerank", "reduce"} <= {command.name for command in commands}
    assert [command.name for command in commands if "Example: " not in command.help] == []
