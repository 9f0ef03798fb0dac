"""Bloom filters: approximate membership."""
