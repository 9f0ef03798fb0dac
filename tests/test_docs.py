"""The manual's examples run: `python` blocks, and `console` blocks with the output shown."""

import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tests.support.second_interpreter import ENVIRONMENT, get_interpreter

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_give_the_documented_output(page, tmp_path, monkeypatch):
    if ENVIRONMENT.name in page.read_text():
        (tmp_path / ENVIRONMENT.name).symlink_to(get_interpreter().parents[1])
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), vars(script))
            continue
        for command, expected_output in COMMAND.findall(code):
            result = subprocess.run(command, shell=True, capture_output=True, text=True)
            assert result.stdout + result.stderr == expected_output, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
