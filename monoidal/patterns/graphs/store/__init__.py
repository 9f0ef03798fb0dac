"""The files in the work directory. Their names, keys and columns are a stored format."""
