"""Analysis of how an expression uses its columns."""

import re

import polars as pl

from monoidal.values.column_uses import ColumnUses, Use, merge_uses
from monoidal.values.expressions import operations
from monoidal.values.expressions.syntax_tree import Node

_VALUE_TESTS = operations.EQUALITY_TESTS | operations.ORDER_TESTS
_NUMERIC_OPERATIONS = (
    operations.BINARY_ARITHMETIC | operations.OVERFLOWING_FUNCTIONS | {"Round", "Floor", "Ceil"}
)
_ISO_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")


def get_expression_uses(node: Node, result_use: Use) -> ColumnUses:
    """Return the uses of the columns under `node`, whose own value is used as `result_use`."""
    if node.column_name is not None:
        return ColumnUses({node.column_name: result_use})
    if not node.operands:
        return ColumnUses()
    use = _get_operand_use(node, result_use)
    return merge_uses(get_expression_uses(operand, use) for operand in node.operands)


def _get_operand_use(node: Node, result_use: Use) -> Use:
    # A computed value needs neither its operands' null markers resolved nor their stored type.
    inherited_use = result_use & (Use.UNKNOWN | Use.ORDERED | Use.NUMERIC) | Use.COMPUTED
    if node.operation == "Alias":
        return result_use
    if node.operation in operations.NULL_TESTS:
        return Use.COUNTED
    if node.operation in operations.CONDITIONALS:
        return inherited_use
    if node.operation in operations.EXTREMA:
        return inherited_use | Use.ORDERED
    if node.operation in _NUMERIC_OPERATIONS:
        return Use.NUMERIC
    if node.operation in _VALUE_TESTS:
        return _get_comparison_use(node)
    if node.cast_type_name == "String":
        return Use.KEY
    return Use.COMPUTED


def _get_comparison_use(node: Node) -> Use:
    default_use = Use.ORDERED if node.operation in operations.ORDER_TESTS else Use.KEY
    literals = [operand for operand in node.operands if operand.operation == "Literal"]
    if not literals:
        return default_use
    literal = literals[0].evaluate_constant()
    if isinstance(literal.dtype, pl.List):
        literal = literal.explode(empty_as_null=True)
    if literal.dtype.is_numeric():
        return Use.NUMERIC
    is_date_text = literal.dtype == pl.String and _ISO_DATE.match(literal[0] or "")
    return Use.ORDERED if literal.dtype.is_temporal() or is_date_text else default_use


def find_computed_columns(node: Node) -> frozenset[str]:
    """Return the columns whose values are not only compared, tested for null or passed through."""
    names = frozenset().union(*map(find_computed_columns, node.operands))
    if node.operation in operations.PASS_THROUGH | operations.NULL_TESTS | _VALUE_TESTS:
        return names
    return names.union(*map(_find_passed_columns, node.operands))


def _find_passed_columns(node: Node) -> frozenset[str]:
    if node.operation in operations.PASS_THROUGH:
        return frozenset().union(*map(_find_passed_columns, node.operands))
    return frozenset() if node.column_name is None else node.column_names
