"""Categories of `Node.operation` names."""

ORDER_COMPARISONS = frozenset({"Lt", "LtEq", "Gt", "GtEq"})
COMPARISONS = ORDER_COMPARISONS | {"Eq", "NotEq"}
NULL_TESTS = frozenset({"IsNull", "IsNotNull"})
ORDER_TESTS = ORDER_COMPARISONS | {"IsBetween"}
EQUALITY_TESTS = frozenset({"Eq", "NotEq", "EqValidity", "NotEqValidity", "IsIn"})

FLOAT_DIVISIONS = frozenset({"Div", "TrueDivide"})
#: `Generic` is the power operator.
BINARY_ARITHMETIC = FLOAT_DIVISIONS | {
    "Plus", "Minus", "Multiply", "Generic", "IntDiv", "FloorDivide", "RustDivide", "Rem", "Modulus",
}  # fmt: skip
#: Functions that the vectorized evaluator computes in 128 bits, to detect overflow.
OVERFLOWING_FUNCTIONS = frozenset({"Negate", "Abs", "SumHorizontal", "Sum"})
ARITHMETIC = (
    BINARY_ARITHMETIC | OVERFLOWING_FUNCTIONS | {"CumSum", "CumProd", "Product", "Diff", "Pow"}
)

CONDITIONALS = frozenset({"Ternary", "Coalesce", "FillNull"})
EXTREMA = frozenset({"MinHorizontal", "MaxHorizontal"})
#: Operations whose result is one of their operands.
PASS_THROUGH = CONDITIONALS | EXTREMA | {"Alias"}
#: Operations whose result has the common type of the operands, even of those that are null.
TYPE_UNIFYING = CONDITIONALS | EXTREMA | {"SumHorizontal"}
