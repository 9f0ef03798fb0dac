"""Beam schemas: deriving them while a pipeline is built, and converting rows to them."""
