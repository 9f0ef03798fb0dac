"""The rules for values, applied to Polars columns: conversion, hashing, grouping and sorting."""
