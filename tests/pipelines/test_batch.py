import pickle

import polars as pl
import pytest

from monoidal.pipelines.batch import Batch, BatchCoder, make_batch


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda batch: pickle.loads(pickle.dumps(batch)),
        lambda batch: BatchCoder().decode(BatchCoder().encode(batch)),
    ],
    ids=["pickle", "coder"],
)
def test_every_field_survives_encoding(round_trip):
    frame = pl.DataFrame({"x": [1, 2]})
    batch = round_trip(make_batch(frame, (3, 4), partition=5, tag=6, from_rows=True))
    assert batch.frame.equals(frame)
    assert (batch.position, batch.partition, batch.tag, batch.from_rows) == ((3, 4), 5, 6, True)


def test_batch_prints_a_summary(capsys):
    print(Batch(pl.DataFrame({"x": [1, 2]})))
    assert capsys.readouterr().out == "Batch(2 rows of x)\n"
