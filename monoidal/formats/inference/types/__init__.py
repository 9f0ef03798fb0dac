"""Inferring column types from text values."""
