"""The registry of built-in aggregators.

A key is the aggregator's name in a spec and in a state file, so it must never change. Every entry
is listed by `monoidal list`, and the tests check the laws on its `example`.
"""

from collections.abc import Mapping
from types import MappingProxyType

from monoidal import monoids, sketches
from monoidal.monoids.builtin_aggregator import BuiltinAggregator

REGISTRY: Mapping[str, type[BuiltinAggregator]] = MappingProxyType(
    {
        "approx_distinct": sketches.ApproxDistinct,
        "bit_and": monoids.BitAnd,
        "bit_or": monoids.BitOr,
        "bit_xor": monoids.BitXor,
        "bloom": sketches.Bloom,
        "bottom_k": monoids.BottomK,
        "concat": monoids.Concat,
        "correlation": monoids.Correlation,
        "count": monoids.Count,
        "count_distinct": monoids.CountDistinct,
        "count_min": sketches.CountMin,
        "counts": monoids.Counts,
        "covariance": monoids.Covariance,
        "decayed_sum": monoids.DecayedSum,
        "exists": monoids.Exists,
        "for_all": monoids.ForAll,
        "heavy_hitters": sketches.HeavyHitters,
        "histogram": monoids.Histogram,
        "kurtosis": monoids.Kurtosis,
        "max": monoids.Max,
        "max_by": monoids.MaxBy,
        "mean": monoids.Mean,
        "median": monoids.Median,
        "min": monoids.Min,
        "min_by": monoids.MinBy,
        "min_hash": sketches.MinHash,
        "mode": monoids.Mode,
        "most_common": monoids.MostCommon,
        "quantile": sketches.Quantile,
        "regression": monoids.Regression,
        "sample": monoids.Sample,
        "skewness": monoids.Skewness,
        "stddev": monoids.Stddev,
        "sum": monoids.Sum,
        "theta": sketches.Theta,
        "to_set": monoids.ToSet,
        "top_k": monoids.TopK,
        "variance": monoids.Variance,
        "vector_mean": monoids.VectorMean,
        "vector_sum": monoids.VectorSum,
        "weighted_mean": monoids.WeightedMean,
    }
)
