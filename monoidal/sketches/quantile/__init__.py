"""Deterministic approximate quantiles."""
