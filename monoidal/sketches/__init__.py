"""Sketches: aggregators with a bounded state and a stated error."""

from monoidal.sketches.bloom.aggregator import Bloom
from monoidal.sketches.bloom.sketch import BloomFilter
from monoidal.sketches.count_min.aggregator import CountMin
from monoidal.sketches.count_min.sketch import CountMinSketch
from monoidal.sketches.heavy_hitters.aggregator import HeavyHitters
from monoidal.sketches.heavy_hitters.sketch import Hitters
from monoidal.sketches.hyperloglog.aggregator import ApproxDistinct
from monoidal.sketches.hyperloglog.sketch import HyperLogLog
from monoidal.sketches.minhash.aggregator import MinHash
from monoidal.sketches.quantile.aggregator import Quantile
from monoidal.sketches.quantile.sketch import Distribution
from monoidal.sketches.theta.aggregator import Theta
from monoidal.sketches.theta.sketch import ThetaSketch

__all__ = [
    "ApproxDistinct",
    "Bloom",
    "BloomFilter",
    "CountMin",
    "CountMinSketch",
    "Distribution",
    "HeavyHitters",
    "Hitters",
    "HyperLogLog",
    "MinHash",
    "Quantile",
    "Theta",
    "ThetaSketch",
]
