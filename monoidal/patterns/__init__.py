"""The MapReduce design patterns, as Beam transforms."""

from monoidal._internal.log_filters import suppress_beam_import_logs

with suppress_beam_import_logs():
    import apache_beam  # noqa: F401

from monoidal.patterns.graphs.algorithm import Algorithm, Held, Outline, Round, TemporalReducer
from monoidal.patterns.graphs.algorithms.page_rank import PageRank, pagerank
from monoidal.patterns.graphs.algorithms.shortest_paths import ShortestPaths, bfs, sssp
from monoidal.patterns.graphs.algorithms.weak_components import Components, components
from monoidal.patterns.graphs.execution.driver import iterate
from monoidal.patterns.graphs.execution.graph_output import Result, WriteTimr
from monoidal.patterns.graphs.input.graph import Graph
from monoidal.patterns.map_reduce import MapReduce
from monoidal.patterns.profiling.transforms import MergeProfiles, Profile
from monoidal.patterns.sort import SecondarySort, Sort
from monoidal.patterns.text.cooccurrence import Cooccurrence, RelativeFrequency
from monoidal.patterns.text.inverted_index import InvertedIndex
from monoidal.patterns.text.near_duplicates import NearDuplicates
from monoidal.patterns.text.word_count import WordCount
from monoidal.patterns.top import Top

__all__ = [
    "Algorithm",
    "Components",
    "Cooccurrence",
    "Graph",
    "Held",
    "InvertedIndex",
    "MapReduce",
    "MergeProfiles",
    "NearDuplicates",
    "Outline",
    "PageRank",
    "Profile",
    "RelativeFrequency",
    "Result",
    "Round",
    "SecondarySort",
    "ShortestPaths",
    "Sort",
    "TemporalReducer",
    "Top",
    "WordCount",
    "WriteTimr",
    "bfs",
    "components",
    "iterate",
    "pagerank",
    "sssp",
]
