"""Every use of a private Beam API. Each has a contract test in `tests/beam_compat`."""
