"""The sources and sinks of tables and of stored states."""
