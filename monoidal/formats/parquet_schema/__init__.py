"""The schema of a Parquet file, which readers and writers share."""
