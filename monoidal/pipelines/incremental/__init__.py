"""Incremental aggregation: a cache of states, by groups of input files, merged as a tree."""
