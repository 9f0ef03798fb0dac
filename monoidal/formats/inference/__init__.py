"""Inferring what a text file does not declare: its layout and its column types."""
