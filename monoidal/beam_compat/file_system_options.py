"""Reading the pipeline options that Beam keeps, once per process, for its file systems."""

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions


def get_file_system_options() -> PipelineOptions:
    """Return the options of the latest pipeline on the driver, or of the job on a worker."""
    if FileSystems._pipeline_options is None:
        # Without options, Beam's GCS client parses `sys.argv` and its Azure client fails.
        FileSystems.set_options(PipelineOptions([]))
    return FileSystems._pipeline_options
