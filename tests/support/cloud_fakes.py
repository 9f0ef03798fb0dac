"""In-memory clients under Beam's real GCS and Azure file systems. They open no socket."""

import datetime as dt
import io
from contextlib import nullcontext
from types import SimpleNamespace

from apache_beam.io.azure import blobstorageio
from apache_beam.io.gcp import gcsio, gcsio_test
from azure.core.exceptions import ResourceNotFoundError


class _GcsBlob(gcsio_test.FakeBlob):
    """Beam's fake, with sizes and ranged downloads."""

    def store(self, contents):
        self.contents = contents
        self.size = len(contents)
        self.updated = dt.datetime.now(dt.UTC)
        self.bucket.add_blob(self)

    def reload(self, **options):
        self.size = len(super().download_as_bytes())

    def download_as_bytes(self, start=0, end=None, **options):
        return super().download_as_bytes()[start : None if end is None else end + 1]


class _GcsBucket(gcsio_test.FakeBucket):
    def blob(self, name):
        return _GcsBlob(name, self, size=None)

    def copy_blob(self, blob, destination, new_name):
        destination.blob(new_name).store(blob.download_as_bytes())


class _GcsClient(gcsio_test.FakeGcsClient):
    def bucket(self, name):
        return _GcsBucket(self, name)

    def batch(self, raise_exception):
        batch = nullcontext()
        batch._responses = [SimpleNamespace(status_code=204)] * gcsio.MAX_BATCH_OPERATION_SIZE
        return batch


class _GcsWriter(io.BytesIO):
    def __init__(self, blob, *arguments, **options):
        self._blob = blob

    def __exit__(self, *error):
        self._blob.store(self.getvalue())


def install_gcs_fake(monkeypatch, bucket):
    client = _GcsClient()
    client.create_bucket(bucket)
    monkeypatch.setattr(gcsio, "create_storage_client", lambda *arguments: client)
    monkeypatch.setattr(gcsio, "BeamBlobWriter", _GcsWriter)


class _AzureContents(bytes):
    def __init__(self, data):
        self.last_modified = dt.datetime.now(dt.UTC).replace(microsecond=0)


class _AzureBlob:
    def __init__(self, blobs, name):
        self._blobs = blobs
        self.name = name

    def get_blob_properties(self):
        if self.name not in self._blobs:
            error = ResourceNotFoundError("The specified blob does not exist.")
            error.status_code = 404
            raise error
        data = self._blobs[self.name]
        return SimpleNamespace(name=self.name, size=len(data), last_modified=data.last_modified)

    def download_blob(self, offset, length):
        return SimpleNamespace(readall=lambda: self._blobs[self.name][offset : offset + length])

    def upload_blob(self, data, **options):
        self._blobs[self.name] = _AzureContents(data)

    def start_copy_from_url(self, url):
        source = _AzureBlob(self._blobs, url.split("/", 4)[4]).get_blob_properties()
        self._blobs[self.name] = self._blobs[source.name]


class _AzureClient:
    """Beam ships no fake for Azure. This one has a single container."""

    def __init__(self):
        self._blobs = {}

    def get_container_client(self, container):
        return self

    def get_blob_client(self, container, name):
        return _AzureBlob(self._blobs, name)

    def list_blobs(self, name_starts_with):
        names = [name for name in list(self._blobs) if name.startswith(name_starts_with)]
        return [_AzureBlob(self._blobs, name).get_blob_properties() for name in names]

    def delete_blob(self, name):
        del self._blobs[_AzureBlob(self._blobs, name).get_blob_properties().name]


def install_azure_fake(monkeypatch):
    client = _AzureClient()
    factory = SimpleNamespace(from_connection_string=lambda conn_str: client)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "fake")
    monkeypatch.setattr(blobstorageio, "BlobServiceClient", factory)
