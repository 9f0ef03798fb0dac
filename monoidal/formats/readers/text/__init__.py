"""The two-pass reader that all text formats share, and plain text."""
