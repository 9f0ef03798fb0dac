"""The total order of values, for columns and frames."""
