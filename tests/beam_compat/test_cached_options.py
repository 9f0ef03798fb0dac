import pickle

import pytest
from apache_beam.options.pipeline_options import DebugOptions, DirectOptions, PipelineOptions

from monoidal.beam_compat.cached_options import CachedOptions

FLAGS = ["--experiments=first", "--direct_num_workers=3", "--unknown_flag=1"]


@pytest.mark.parametrize("flags", [[], FLAGS])
@pytest.mark.parametrize("arguments", [{}, {"display_warnings": True}, {"drop_default": True}])
def test_values_equal_beams(flags, arguments):
    def get_values(options_class):
        options = options_class(flags, job_name="job")
        options.view_as(DirectOptions).direct_running_mode = "multi_threading"
        restored = pickle.loads(pickle.dumps(options))
        return restored.get_all_options(retain_unknown_options=True, **arguments)

    assert get_values(CachedOptions) == get_values(PipelineOptions)


def test_changes_to_one_instance_do_not_reach_another():
    first = CachedOptions(FLAGS)
    first.view_as(DebugOptions).add_experiment("second")
    first.view_as(DirectOptions).direct_num_workers = 5
    second = CachedOptions(FLAGS)
    assert first.view_as(DebugOptions).experiments == ["first", "second"]
    assert second.view_as(DebugOptions).experiments == ["first"]
    assert second.view_as(DirectOptions).direct_num_workers == 3
