"""Choosing the storage for a path, with its settings from Beam's pipeline options."""

import functools
import importlib.util
from typing import TYPE_CHECKING

from apache_beam.io.filesystem import FileSystem
from apache_beam.options.pipeline_options import HadoopFileSystemOptions, PipelineOptions, S3Options

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat.file_system_options import get_file_system_options
from monoidal.pipelines.io.beam_storage import BeamStorage
from monoidal.storage import LocalStorage, Storage
from monoidal.storage.paths import get_scheme

if TYPE_CHECKING:
    from monoidal.storage.remote.hdfs import HdfsSettings

#: For each scheme, the extra that supports it and the package that the extra installs.
_EXTRAS = {
    "s3": ("s3", "boto3"),
    "hdfs": ("hdfs", "hdfs"),
    "gs": ("gcs", "google.cloud.storage"),
    "azfs": ("azure", "azure.storage.blob"),
}


def get_storage_for_path(path: str) -> Storage:
    """Return the storage of a local path or a URL. Raise if its scheme is not supported."""
    scheme = get_scheme(path)
    if scheme is None:
        return LocalStorage()
    if scheme in _EXTRAS:
        extra, package = _EXTRAS[scheme]
        if not _is_installed(package):
            raise MonoidalError(f"{path}: {scheme}:// needs the extra monoidal[{extra}]")
    if scheme == "s3":
        from monoidal.storage.remote.s3 import S3Storage

        return S3Storage(_get_s3_settings)
    if scheme == "hdfs":
        from monoidal.storage.remote.hdfs import HdfsStorage

        return HdfsStorage(_get_hdfs_settings)
    if not any(system.scheme() == scheme for system in FileSystem.get_all_subclasses()):
        supported_schemes = ", ".join(f"{name}://" for name in _EXTRAS)
        raise MonoidalError(
            f"{path}: no file system for {scheme}://; use one of {supported_schemes}"
        )
    return BeamStorage()


@functools.cache
def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:  # of a parent package
        return False


def _get_s3_settings() -> dict[str, object]:
    return _parse_s3_settings(get_file_system_options())


def _get_hdfs_settings() -> HdfsSettings:
    return _parse_hdfs_settings(get_file_system_options())


@functools.lru_cache(8)
def _parse_s3_settings(options: PipelineOptions) -> dict[str, object]:
    from apache_beam.io.aws.clients.client_options import get_client_kwargs

    return dict(get_client_kwargs(options, S3Options))


@functools.lru_cache(8)
def _parse_hdfs_settings(options: PipelineOptions) -> HdfsSettings:
    from monoidal.storage.remote.hdfs import HdfsSettings

    view = options.view_as(HadoopFileSystemOptions)
    return HdfsSettings(view.hdfs_host, view.hdfs_port, view.hdfs_user, view.hdfs_full_urls)
