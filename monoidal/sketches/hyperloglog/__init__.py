"""HyperLogLog: approximate distinct counts."""
