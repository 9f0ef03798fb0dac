"""Infrastructure that no user imports: threads, memory, compilation, logging and validation."""
