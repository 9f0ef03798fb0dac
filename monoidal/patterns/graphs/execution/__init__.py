"""The driver loop and the Beam jobs that it runs."""
