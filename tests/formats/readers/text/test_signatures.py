"""Unsupported formats are recognized by their magic numbers."""

import gzip
import io
import lzma
import sqlite3
import tarfile
import zipfile

import polars as pl
import pyarrow as pa
import pyarrow.orc
import pytest

from monoidal._internal.errors import MonoidalError


def write_zip(member):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(member, "k\n1\n")

    return write


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))


def write_sqlite(file):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (k)")
    file.write(connection.serialize())
    connection.close()


TABLE = pl.DataFrame({"k": [1]})
WRITERS = {
    "Avro": TABLE.write_avro,
    "Arrow IPC": TABLE.write_ipc,
    "Feather": TABLE.write_ipc_stream,
    "Feather 1": lambda file: file.write(b"FEA1" + bytes(8)),
    "Parquet": TABLE.write_parquet,
    "ORC": lambda file: pyarrow.orc.write_table(pa.table({"k": [1]}), file),
    "SequenceFile": lambda file: file.write(b"SEQ\x06\x19org.apache.hadoop.io.Text"),
    "xlsx": write_zip("xl/workbook.xml"),
    "zip": write_zip("t.csv"),
    "tar": write_tar,
    "SQLite": write_sqlite,
    "xz": lambda file: file.write(lzma.compress(b"k\n1\n")),
    "xls": lambda file: file.write(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_unsupported_format_is_named(read_frame, name):
    file = io.BytesIO()
    WRITERS[name](file)
    with pytest.raises(MonoidalError, match=rf"000\.csv is .*\b{name}\b"):
        read_frame(file.getvalue())


@pytest.mark.parametrize("name", ["ORCID", "SEQ", "PAR1", "ARROW1", "Obj", "PK"])
def test_header_like_magic_number_is_text(read_frame, name):
    assert read_frame(gzip.compress(f"{name},n\nx,1\n".encode())).columns == [name, "n"]
