"""Patterns over documents: word count, inverted index, co-occurrence and similarity."""
