import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monoidal.formats.writers.parquet_concat import concat_parquet_files


def write_row_groups(tables):
    file = io.BytesIO()
    with pq.ParquetWriter(file, tables[0].schema, use_dictionary=["text"]) as writer:
        for table in tables:
            writer.write_table(table)
    return file.getvalue()


def make_table(row_count):
    return pa.table(
        {
            "text": [f"value {row % 7}" for row in range(row_count)],
            "number": [row / 3 for row in range(row_count)],
            "nested": [[{"flag": row % 2 == 0}, None] for row in range(row_count)],
            "null": pa.nulls(row_count),
        }
    )


@pytest.mark.parametrize("file_count", [1, 2, 14, 15, 130])
def test_bytes_equal_those_of_one_writer(file_count):
    tables = [make_table(1 + index * 37 % 100) for index in range(file_count)]
    output = io.BytesIO()
    concat_parquet_files(output, (write_row_groups([table]) for table in tables))
    assert output.getvalue() == write_row_groups(tables)
