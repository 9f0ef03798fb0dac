"""Input handling: batches of items, tables, and the selectors that read values from them."""
