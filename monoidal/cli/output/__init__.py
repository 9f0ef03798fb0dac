"""What commands print: results, progress, statistics and errors."""
