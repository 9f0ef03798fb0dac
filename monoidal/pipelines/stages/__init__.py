"""Reusable stages on top of the shuffle: mappers, partitioners, reducers and materialization."""
