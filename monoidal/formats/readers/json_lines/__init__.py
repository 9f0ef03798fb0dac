"""Parsing JSON Lines."""
