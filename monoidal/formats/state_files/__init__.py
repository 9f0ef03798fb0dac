"""The Parquet container of stored states."""
