"""Pipeline creation and engine adapters. Importing this package loads no Beam and no engine."""

from monoidal.runners.job_metrics import counters
from monoidal.runners.pipeline_factory import RUNNERS, pipeline
from monoidal.runners.portable.job_service import stop_engine

__all__ = ["RUNNERS", "counters", "pipeline", "stop_engine"]
