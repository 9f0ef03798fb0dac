"""MinHash: approximate set similarity."""
