"""Remote file systems: S3, HDFS and the base classes that they share."""
