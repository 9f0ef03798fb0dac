"""The base classes and kernels that the sketches share."""
