import apache_beam as beam
import pytest
from apache_beam.transforms import core, userstate

from monoidal.beam_compat import inspection_cache
from tests.support.pipelines import collect_elements, make_beam_pipeline

COUNT_STATE = userstate.CombiningValueStateSpec("count", sum)


class NumberElements(beam.DoFn):
    def process(self, element, count=beam.DoFn.StateParam(COUNT_STATE)):  # noqa: B008
        count.add(1)
        yield count.read()


def add_offset(value, offset=1):
    return value + offset


def test_beam_inspects_function_wrappers_at_most_once(monkeypatch):
    inspected_classes = []
    inspect_dofn = inspection_cache._inspect_dofn

    def record_and_inspect(dofn):
        inspected_classes.append(type(dofn))
        return inspect_dofn(dofn)

    monkeypatch.setattr(inspection_cache, "_inspect_dofn", record_and_inspect)
    monkeypatch.setattr(inspection_cache, "_specs_by_class", {})
    actual = collect_elements(lambda p: p | beam.Create([1]) | beam.Map(str) | beam.Map(float))
    assert actual == [1.0]
    assert inspected_classes.count(beam.transforms.core.CallableWrapperDoFn) == 1


@pytest.mark.parametrize("runtime_type_check", [False, True])
def test_users_stateful_dofn_keeps_its_state(runtime_type_check):
    pairs = beam.Create([("key", value) for value in "abc"])
    actual = collect_elements(
        lambda p: p | pairs | beam.ParDo(NumberElements()),
        pipeline=make_beam_pipeline(runtime_type_check=runtime_type_check),
    )
    assert sorted(actual) == [1, 2, 3]


def test_wrapper_of_bound_method_is_inspected_each_time():
    assert userstate.get_dofn_specs(beam.FlatMap(lambda element: [element]).fn) == (set(), set())
    wrapper = beam.transforms.core.CallableWrapperDoFn(NumberElements().process)
    assert userstate.get_dofn_specs(wrapper) == ({COUNT_STATE}, set())


def test_users_function_is_inspected_each_time(monkeypatch):
    assert core.get_function_args_defaults(add_offset) == (["value", "offset"], [1])
    monkeypatch.setattr(add_offset, "__defaults__", (2,))
    assert core.get_function_args_defaults(add_offset) == (["value", "offset"], [2])


def test_bound_and_unbound_methods_have_separate_entries():
    assert core.get_function_args_defaults(beam.DoFn.setup) == (["self"], [])
    assert core.get_function_args_defaults(beam.DoFn().setup) == ([], [])


def test_type_hints_record_their_own_origin():
    first = beam.Map(str).with_output_types(str)
    second = beam.Map(str).with_output_types(str)
    assert "first = " in first.get_type_hints().debug_str()
    assert "second = " in second.get_type_hints().debug_str()
