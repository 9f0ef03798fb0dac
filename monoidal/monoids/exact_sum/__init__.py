"""Addition that never rounds or overflows, for sums, means and second moments."""
