"""What adjacent transforms tell each other before a pipeline runs."""
