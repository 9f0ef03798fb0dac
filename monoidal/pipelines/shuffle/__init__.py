"""The shuffle that aggregation, joins, set operators, sorts and graphs share."""
