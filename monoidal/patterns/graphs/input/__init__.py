"""Reading graphs as batches of edges."""
