"""Property tests of the laws that make a result independent of order and sharding."""
