"""The built-in exact aggregators."""
