"""One file-system interface for local disks, S3, HDFS and Beam's other file systems."""

from monoidal.storage.errors import StorageError
from monoidal.storage.interface import File, Storage
from monoidal.storage.local import LocalStorage

__all__ = ["File", "LocalStorage", "Storage", "StorageError"]
