"""Monoids, the exact aggregators, their composition, and in-mapper combining."""

from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.bitwise import BitAnd, BitOr, BitXor
from monoidal.monoids.aggregators.bivariate import Correlation, Covariance, WeightedMean
from monoidal.monoids.aggregators.boolean import Exists, ForAll
from monoidal.monoids.aggregators.by_key_aggregator import ByKey
from monoidal.monoids.aggregators.concat import Concat
from monoidal.monoids.aggregators.count import Count
from monoidal.monoids.aggregators.decayed_sum import DecayedSum
from monoidal.monoids.aggregators.distinct import CountDistinct, Counts, MostCommon, ToSet
from monoidal.monoids.aggregators.exact_quantiles import Median
from monoidal.monoids.aggregators.higher_moments import Kurtosis, Skewness
from monoidal.monoids.aggregators.histogram import Histogram
from monoidal.monoids.aggregators.min_max import Max, Min
from monoidal.monoids.aggregators.mode import Mode
from monoidal.monoids.aggregators.moments import Mean, Stddev, Sum, Variance
from monoidal.monoids.aggregators.record import Record
from monoidal.monoids.aggregators.regression import Regression
from monoidal.monoids.aggregators.sample import Sample
from monoidal.monoids.aggregators.top_k import BottomK, MaxBy, MinBy, TopK
from monoidal.monoids.aggregators.vectors import VectorMean, VectorSum
from monoidal.monoids.execution.frame_aggregation import aggregate_frame
from monoidal.monoids.execution.in_mapper import InMapperCombiner, aggregate_by_key
from monoidal.monoids.monoid import Monoid

__all__ = [
    "Accumulator",
    "Aggregator",
    "BitAnd",
    "BitOr",
    "BitXor",
    "BottomK",
    "ByKey",
    "Concat",
    "Correlation",
    "Count",
    "CountDistinct",
    "Counts",
    "Covariance",
    "DecayedSum",
    "Exists",
    "ForAll",
    "Histogram",
    "InMapperCombiner",
    "Kurtosis",
    "Max",
    "MaxBy",
    "Mean",
    "Median",
    "Min",
    "MinBy",
    "Mode",
    "Monoid",
    "MostCommon",
    "Record",
    "Regression",
    "Sample",
    "Skewness",
    "Stddev",
    "Sum",
    "ToSet",
    "TopK",
    "Variance",
    "VectorMean",
    "VectorSum",
    "WeightedMean",
    "aggregate_by_key",
    "aggregate_frame",
]
