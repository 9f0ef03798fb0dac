"""Formats whose libraries return Arrow record batches: Arrow IPC and Avro."""
