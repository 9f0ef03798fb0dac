"""The names that aggregators have in SQL and pandas."""

from collections.abc import Iterable

from monoidal._internal.errors import MonoidalError, make_unknown_name_error

_ALIAS_ROWS: list[tuple[str, str, dict[str, object]]] = [
    ("avg average", "mean", {}),
    ("std stdev", "stddev", {}),
    ("stddev_samp", "stddev", {"ddof": 1}),
    ("stddev_pop", "stddev", {"ddof": 0}),
    ("var", "variance", {}),
    ("var_samp", "variance", {"ddof": 1}),
    ("var_pop", "variance", {"ddof": 0}),
    ("cov", "covariance", {}),
    ("covar_samp", "covariance", {"ddof": 1}),
    ("covar_pop", "covariance", {"ddof": 0}),
    ("corr", "correlation", {}),
    ("skew", "skewness", {}),
    ("kurt", "kurtosis", {}),
    ("nunique", "count_distinct", {}),
    ("approx_count_distinct", "approx_distinct", {}),
    ("quantile_cont", "quantile", {"exact": True}),
    ("approx_quantile approx_percentile", "quantile", {"exact": False}),
    ("arg_min argmin", "min_by", {}),
    ("arg_max argmax", "max_by", {}),
    ("bool_or", "exists", {}),
    ("bool_and every", "for_all", {}),
]
#: Each name's aggregator, and the arguments with which that computes the same value.
ALIASES = {
    name: (aggregator_name, arguments)
    for names, aggregator_name, arguments in _ALIAS_ROWS
    for name in names.split()
}

#: These differ from the suggested spec in their arguments, or in nulls, order or empty input.
_SUGGESTIONS = {
    name: spec
    for names, spec in [
        ("size len", "count()"),
        ("count_if countif", "count() where x > 5"),
        ("n_unique ndv", "count_distinct(x)"),
        ("percentile", "quantile(x, 0.95)"),
        ("percentile_cont", "quantile(x, 0.95, exact=true)"),
        ("regr_slope", "regression(y, x).slope"),
        ("regr_intercept", "regression(y, x).intercept"),
        ("regr_r2", "regression(y, x).r2"),
        ("first first_value", "min_by(x, t)"),
        ("last last_value", "max_by(x, t)"),
        ("idxmin", "min_by(id, x)"),
        ("idxmax", "max_by(id, x)"),
        ("any_value arbitrary", "min(x)"),
        ("any", "exists(x)"),
        ("all", "for_all(x)"),
        ("nlargest", "top_k(x, 3)"),
        ("nsmallest", "bottom_k(x, 3)"),
        ("unique collect_set", "to_set(x)"),
        ("value_counts", "counts(x)"),
        ("list array_agg collect_list", "concat(x, order_by=t)"),
        ("string_agg listagg group_concat", "concat(x, order_by=t, separator=',')"),
        ("weighted_avg wavg", "weighted_mean(x, weight)"),
        ("geomean geometric_mean", "exp(mean(ln(x)))"),
        ("sem", "stddev(x) / sqrt(count(x))"),
    ]
    for name in names.split()
}
#: The closest spelling of these would be a different statistic.
_UNSUPPORTED = frozenset(
    {"quantile_disc", "percentile_disc", "kurtosis_pop", "mad", "prod", "product", "cumsum"}
)


def make_unknown_aggregate_error(name: str, known_names: Iterable[str]) -> MonoidalError:
    if spec := _SUGGESTIONS.get(name.lower()):
        return MonoidalError(f"no aggregate {name!r}; did you mean {spec!r}?")
    if name.lower() in _UNSUPPORTED:
        return MonoidalError(f"no aggregate {name!r}, and no other computes the same value")
    return make_unknown_name_error("aggregate", name, [*known_names, *ALIASES])


def is_foreign_aggregate(name: str) -> bool:
    """Return whether `name` is an aggregate of SQL or pandas that has no alias."""
    return name.lower() in _SUGGESTIONS or name.lower() in _UNSUPPORTED
