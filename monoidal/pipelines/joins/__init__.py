"""`Join`, with one module per strategy."""
