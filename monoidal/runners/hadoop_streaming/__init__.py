"""Aggregation as Hadoop Streaming's mapper, combiner and reducer."""
