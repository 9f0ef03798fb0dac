"""No package but `beam_compat` uses a private Beam API."""

import ast
from pathlib import Path

import apache_beam as beam
import pytest

import monoidal
from monoidal.beam_compat.portability import JobServiceHandle, PortableRunner

INTERNAL_MODULES = (
    "apache_beam.internal",
    "apache_beam.pipeline",
    "apache_beam.runners.common",
    "apache_beam.runners.direct",
    "apache_beam.runners.portability",
    "apache_beam.runners.worker",
    "apache_beam.utils.subprocess_server",
)
BASE_CLASSES = (
    *(beam.CombineFn, beam.DoFn, beam.ParDo, beam.Pipeline, beam.coders.Coder),
    *(JobServiceHandle, PortableRunner),
)
#: Documented despite the underscore.
STANDARD_LIBRARY_MEMBERS = {"_asdict", "_exit", "_fields", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


INTERNAL_MEMBERS = {"full_label", "producer", "transforms_stack"} | {
    name for base_class in BASE_CLASSES for name in dir(base_class) if is_private(name)
} - STANDARD_LIBRARY_MEMBERS


def is_internal_path(path):
    is_beam = path.startswith("apache_beam.")
    return is_beam and (path.startswith(INTERNAL_MODULES) or any(map(is_private, path.split("."))))


def find_private_uses(source):
    """Return the internal imports and members in `source`, and other modules' private members."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    all_members = {node.attr for node in attributes}
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own_members = {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    foreign_members = all_members - own_members - functions - STANDARD_LIBRARY_MEMBERS
    return {
        *filter(is_internal_path, imports),
        *filter(is_private, foreign_members),
        *(all_members | functions) & INTERNAL_MEMBERS,
    }


@pytest.mark.parametrize("package", ["cli", "patterns", "pipelines", "runners"])
def test_package_uses_no_private_beam_api(package):
    paths = list(Path(monoidal.__file__).with_name(package).rglob("*.py"))
    uses = {f"{path}: {name}" for path in paths for name in find_private_uses(path.read_text())}
    assert paths
    assert not uses, "move these to monoidal/beam_compat"


@pytest.mark.parametrize(
    "source",
    [
        "import apache_beam.runners.worker.data_plane",
        "from apache_beam.runners import portability",
        "from apache_beam.transforms.core import _MultiParDo",
        "FileSystems._pipeline_options",
        "table.pipeline.transforms_stack",
        "self._optimize_pipeline(proto, options)",
        "def _extract_input_pvalues(self, tables): ...",
    ],
)
def test_private_use_is_detected(source):
    assert find_private_uses(source)
