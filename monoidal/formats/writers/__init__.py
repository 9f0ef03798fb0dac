"""Writers: frames to output files and shards."""
