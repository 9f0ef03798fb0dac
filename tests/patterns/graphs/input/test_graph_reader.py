import gzip

import numpy as np
import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.splits import FileRange
from monoidal.patterns import Graph, sssp
from monoidal.patterns.graphs.input.edge_checks import WeightRequirements
from monoidal.patterns.graphs.input.graph_reader import ReadGraph
from tests.support.graphs import create_pipeline, make_random_edges

EDGES = [("1", "2", 0.5), ("2", "3", 4)]
ENCODERS = {
    "utf-8": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "utf-16": lambda text: text.lstrip("\ufeff").encode("utf-16"),
}


def read_rows(path, **options):
    """Call the reader directly, which is faster than a pipeline."""
    weights = WeightRequirements(is_required=True, allows_negative=False)
    read = ReadGraph([path], Graph(path, **options), weights)
    [file] = read.files
    results = read.create_reader(None).read((FileRange(file, 0, file.size),))
    return [row for result in results for row in result.frame.rows()]


@pytest.mark.parametrize(
    "text",
    [
        "1 2 0.5\n2 3 4\n",
        "1\t2\t0.5\r\n2\t3\t4",
        "1,2,0.5\r2,3,4\r",
        "1, 2, 0.5\n2, 3, 4\n",
        "  1   2\t0.5 \n\n2 3  4\n\n",
        "1 2 0.5\n2\t3\t4\n",
        "# a comment, with commas\n% another\n1 2 0.5\n  # between\n2 3 4\n",
        "1 2 0.5 # the first\n2 3 4 # and the last of them\n",
        "1 2 0.5 1700000000\n2 3 4 1700000001\n",
        "\ufeffsource,target,weight\n1,2,0.5\n2,3,4\n",
        "source,target,weight\n1,2,0.5\n,,\n2,3,4\n,,\n",
        "sep=;\nRoads of 2024;;\n\nfrom;to;km\n1;2;0.5\n2;3;4\n",
        "a b c\n1 2 0.5\n2 3 4\n",
        '"From";"To";"km"\n"1";"2";"0.5"\n"2";"3";"4"\n',
        "from;to;km\n1;2;0,5\n2;3;4\n",
        "Weight,label,Target,Source\n0.5,x,2,1\n4,y,3,2\n",
        "sep=,\n1,2,0.5\n2,3,4\n",
        "1|2|0.5\n2|3|4\n",
        "from|to|km\n1|2|0.5\n2|3|4\n",
        "from\tto\tkm\n1\t2\t0,5\n2\t3\t4\n",
        "Roads\nfrom to km\n1 2 0.5\n2 3 4\n",
        "Roads, 2024\n\nwho,whom,km\n1,2,0.5\n2,3,4\n",
        "Exported,2024-01-01,\n,,\nfrom,to,km\n1,2,0.5\n2,3,4\n",
        "#,from,to,km\n8,1,2,0.5\n9,2,3,4\n",
        "*,^a$,^b$\n1,2,0.5\n2,3,4\n",
        'from,to,km,note\n1,2,0.5,"two\nlines"\n2,3,4,5" pipe\n',
        '{"from": 1, "to": 2, "km": 0.5}\n{"km": 4, "to": "3", "from": 2}\n',
        ",src,dst,cost\n0,1,2,0.5\n1,2,3,4\n",
    ],
)
@pytest.mark.parametrize("encoding", ENCODERS)
def test_edge_list_variants_give_same_edges(text, encoding, tmp_path):
    path = tmp_path / "graph.txt"
    path.write_bytes(ENCODERS[encoding](text))
    assert [(*ids, float(weight)) for *ids, weight in read_rows(path)] == EDGES


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('from,to\nNew York,"Bonn, DE"\n', {}, [("New York", "Bonn, DE")]),
        ("New York\tBonn\nBonn\tC#\n", {}, [("New York", "Bonn"), ("Bonn", "C#")]),
        ("come from\nfrom to\n", {}, [("come", "from"), ("from", "to")]),
        ("ann bob\nbob NA\n", {}, [("ann", "bob"), ("bob", "NA")]),
        ("who,whom\nann,bob\n", {"header": True}, [("ann", "bob")]),
        ("from,to\nann,bob\n", {"header": False}, [("from", "to"), ("ann", "bob")]),
        ("from,to\n#tag,ann\n", {}, [("#tag", "ann")]),
        ("Links, 2024\n\nfrom,to\na,b\n", {}, [("a", "b")]),
        ("#ai,#ml\n#ml,x\n", {"comment": ""}, [("#ai", "#ml"), ("#ml", "x")]),
        ("#ai,#ml\na,b\nb,a\n", {"comment": "#"}, [("a", "b"), ("b", "a")]),
        ("#links\n# a note\na #b\n", {}, [("a", "#b")]),
        ("#FromNode ToNode\n1 2\n#2 3\n", {}, [("1", "2")]),
        ("id,caller,callee,km\n1,ann,bob,2\n", {}, [("ann", "bob")]),
        ("id,who,whom\n1,ann,bob\n", {"columns": ["who", "whom"]}, [("ann", "bob")]),
        ("id who whom\n1 ann bob\n", {"columns": ["whom", "who"]}, [("bob", "ann")]),
        ("9 1 2\n", {"columns": ["column_2", "column_3"]}, [("1", "2")]),
        ("who,whom,years\nann,bob,2\n", {}, [("ann", "bob")]),
        ("src dst\n1 2\nsrc dst\n", {"repeated_headers": "drop"}, [("1", "2")]),
        ("2 3\n1 2\n", {"skip_lines": 1}, [("1", "2")]),
        ("'St Ives' 'it\\'s'\n", {"quote": "'", "escape": "\\"}, [("St Ives", "it's")]),
        ("from,to\n'a,b',c\n", {"quote": "'"}, [("a,b", "c")]),
        ('"a 12"\n', {"quote": ""}, [('"a', '12"')]),
        ("1 2\n2 3 5\n", {}, [("1", "2"), ("2", "3")]),
        ("1;2;3\n", {"format": "adjacency"}, [("1", "2"), ("1", "3")]),
        ("St Ives;Bonn;;\n", {"format": "adjacency", "delimiter": ";"}, [("St Ives", "Bonn")]),
        ("a|b\nb|c\n", {"delimiter": "|"}, [("a", "b"), ("b", "c")]),
        (
            "1\t2 3\n2\n3: 1, 2\n",
            {"format": "adjacency"},
            [("1", "2"), ("1", "3"), ("2", None), ("3", "1"), ("3", "2")],
        ),
    ],
)
def test_header_and_options_select_endpoints(text, options, expected, tmp_path):
    path = tmp_path / "graph.csv"
    path.write_text(text)
    assert [row[:2] for row in read_rows(path, **options)] == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1 2\n3\n", {}, "line 2, column 'target': an edge needs a source and a target"),
        ("# c\n1 2 1\n2 3 -1\n", {}, "line 3, column 'weight': the weight is negative"),
        ("1,2,1\n2,3,far\n", {}, "line 2, column 'weight': the weight is not a finite number"),
        ("1,2,1\n2,3,\n", {}, "line 2, column 'weight': the weight is not a finite number"),
        ('1,2\n2,"b\nc"\n', {}, "line 2: a quote is not closed"),
        ("%%MatrixMarket matrix coordinate\n2 2 1\n1 2\n", {}, "Matrix Market"),
        ("1 2 3\n2 4\n4 5 6 7\n", {}, "line 3: .*`format='adjacency'`"),
        ("1 2 3 4\n2 4\n", {}, "line 2: .*`format='adjacency'`"),
        ("1 2 3\n2 3\n3 1\n", {}, "`format='adjacency'`"),
        ("1: 2 3\n", {}, "`format='adjacency'`"),
        ("from,to,km\na,b,1,234\n", {}, "line 2: 4 fields where 3"),
        ("from;to;km\na;b;1,5\nb;c;far\n", {}, "line 3, column 'km': the weight is not"),
        ("from;to;km\na;b;1,5\nb;c;-1\n", {}, "line 3, column 'km': the weight is negative"),
        ("from;to;km\na;b;1.234\n", {}, "`types={'km': "),
        ("from,to\n1,NA\n", {"null": "NA"}, "line 2, column 'to': an edge needs"),
        ('{"from":1,"to":2}\n' * 600 + '{"from":1,"to":2,"cost":3}', {}, "line 1, column 'cost'"),
        ("1\0 2\0", {}, "`encoding`"),
        ("1 2\n", {"null": "NA"}, "with a header"),
        ("1 2 3 4 5\n", {}, "adjacency"),
        ("1\t(0, [2])\n", {}, "timr"),
        ("1\t[2, 3]\n", {"format": "adjacency"}, "timr"),
        ("1 [2\n", {"format": "timr"}, "line 1: expected an id"),
        ("1 (x, [2])\n", {"format": "timr"}, "distance is not a finite number"),
        ("src,dst\n1,2\nsrc,dst\n", {}, "line 3: the header is repeated"),
        ("src dst\n1 2\nsrc dst\n", {}, "line 3: the header is repeated"),
        ("#ai,#ml\n#ml,nlp\n", {}, "line 1: .*`comment="),
        ("ann bob\nbob ann\n%5 ann\n", {}, "line 3: .*`comment="),
        ("ann bob\n#ai\n", {"format": "adjacency"}, "line 2: .*`comment="),
        ("id,who,whom\n1,ann,bob\n2,bob,cy\n", {}, "source and the target; set `columns="),
        ("id who whom\n1 7 8\n2 8 9\n", {}, "source and the target; set `columns="),
        ('{"id": 1, "who": 7, "whom": 8}\n', {}, "source and the target; set `columns="),
        ("id,src,dst\n1,7,8\n", {}, "the weight; set `columns="),
        ("src,dst,year,toll\n7,8,2024,1\n", {}, "the weight; set `columns="),
        ("1 2\n2 3\n\nfrom to\n3 4\n", {}, "`skip_lines=3`"),
        ("from,to,km\na,b,1\nb,c,2\nTotal,all,3\n", {}, "line 4: .*`totals='drop'`"),
        ("Roads,,\n,,\n1,2,3\n2,3,4\n", {}, "line 1.*`skip_lines"),
        ("a,b\n1,2\n", {"columns": ["a", "a"]}, "distinct names"),
        ("who,whom\nann,bob\n", {}, "set `header=True` or `header=False`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_input_error_names_line_and_cause(text, options, message, tmp_path):
    path = tmp_path / "graph.csv"
    path.write_text(text)
    with pytest.raises(MonoidalError, match=message):
        read_rows(path, **options)


@pytest.mark.parametrize(
    "input_name", ["pandas", "graph.parquet", "parts", "graph.csv", "graph.jsonl"]
)
def test_every_input_type_gives_same_result(input_name, tmp_path):
    edges = make_random_edges(1)
    expected = sssp(edges, 0, engine=create_pipeline).frame
    table = pl.DataFrame(edges, ["source", "target", "weight"], orient="row")
    table.select("weight", dst="target", src="source").write_parquet(tmp_path / "graph.parquet")
    directory = tmp_path / "parts"
    directory.mkdir()
    table[:50].write_csv(directory / "0.csv")
    table[50:].write_csv(directory / "1.csv", separator="\t", include_header=False)
    table.write_csv(tmp_path / "graph.csv")
    table.write_ndjson(tmp_path / "graph.jsonl")
    graphs = {"pandas": table.to_pandas(), "graph.parquet": tmp_path / "graph.parquet"}
    graph = graphs.get(input_name, Graph(tmp_path / input_name, split_bytes=300))
    assert sssp(graph, 0, engine=create_pipeline).frame.equals(expected)


def test_float_array_has_integer_ids():
    assert sssp(np.array([[1, 2, 0.5]]), 1, engine=create_pipeline).to_dict() == {1: 0, 2: 0.5}


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        ("2 007 1", {"1": 0, "2": 1, "007": 2}),
        ("2.0 3.0 1", {1: 0, 2: 1, 3: 2}),
        ("2 2.10 1", {"1": 0, "2": 1, "2.10": 2}),
        ("2 -0 1", {"1": 0, "2": 1, "-0": 2}),
        (f"2 {2**64} 1", {"1": 0, "2": 1, str(2**64): 2}),
        (f"2 {-(2**63)} 0.5", {1: 0.0, 2: 1.0, -(2**63): 1.5}),
    ],
)
def test_types_are_inferred_from_all_splits(last_line, expected, tmp_path):
    path = tmp_path / "graph.txt"
    path.write_text("1 2 1\n" * 9 + last_line)
    graph = Graph(path, split_bytes=30)
    actual = sssp(graph, 1, partitions=2, partitioning="range", engine=create_pipeline)
    assert repr(actual.to_dict()) == repr(dict(sorted(expected.items())))


def test_in_memory_string_ids_stay_strings():
    assert sssp([("1", "2")], "1", engine=create_pipeline).to_dict() == {"1": 0, "2": 1}


@pytest.mark.parametrize("header", ["u v", "gene1\tgene2", "who whom"])
def test_unrecognized_header_is_inferred_only_above_numbers(header, tmp_path):
    path = tmp_path / "graph.txt"
    path.write_text(f"{header}\n1 2\n2 3\n")
    assert [row[:2] for row in read_rows(path)] == [("1", "2"), ("2", "3")]
    path.write_text(f"{header}\nann bob\nbob cy\n")
    with pytest.raises(MonoidalError, match="set `header=True` or `header=False`"):
        read_rows(path)
    assert [row[:2] for row in read_rows(path, header=True)] == [("ann", "bob"), ("bob", "cy")]
