"""An in-memory object store with the scheme `memory://`, as a Beam file system."""

import io

from apache_beam.io.filesystem import FileMetadata
from apache_beam.io.localfilesystem import LocalFileSystem


class _Upload(io.BytesIO):
    def __init__(self, objects, path):
        self._objects = objects
        self._path = path

    def close(self):
        if not self.closed:
            self._objects[self._path] = self.getvalue()
        super().close()


class MemoryFileSystem(LocalFileSystem):
    #: The contents of every object, by URL.
    objects = None

    @classmethod
    def scheme(cls):
        return "memory"

    def has_dirs(self):
        return False

    def exists(self, path):
        return path in self.objects

    def metadata(self, path):
        return FileMetadata(path, len(self.objects[path]))

    def _list(self, prefix):
        return [self.metadata(path) for path in self.objects if path.startswith(prefix)]

    def open(self, path, *arguments, **options):
        return io.BytesIO(self.objects[path])

    def create(self, path, *arguments, **options):
        return _Upload(self.objects, path)

    def rename(self, sources, targets):
        for source, target in zip(sources, targets, strict=True):
            self.objects[target] = self.objects.pop(source)

    def delete(self, paths):
        for path in paths:
            del self.objects[path]


def install_memory_file_system(monkeypatch):
    """Return the dict of objects of an empty store."""
    objects = {}
    monkeypatch.setattr(MemoryFileSystem, "objects", objects)
    return objects
