import apache_beam as beam
import pytest

from monoidal import MonoidalError
from monoidal.beam_compat.serialization_hook import LateBindingParDo
from tests.support.pipelines import collect_elements, make_beam_pipeline


class EmitBoundValue(beam.DoFn):
    def bind(self, value):
        self.value = value

    def process(self, _):
        yield self.value


@pytest.mark.parametrize("flags", [[], ["--runtime_type_check"]], ids=["default", "type check"])
def test_value_is_computed_after_later_steps_are_applied(flags):
    values = ["initial"]

    def build(p):
        output = p | beam.Impulse() | LateBindingParDo(EmitBoundValue(), lambda: values[-1])
        values.append("latest")
        return output

    assert collect_elements(build, pipeline=make_beam_pipeline(*flags)) == ["latest"]


def test_error_of_get_value_is_not_wrapped():
    def raise_error():
        raise MonoidalError("no value")

    with pytest.raises(MonoidalError, match=r"^no value$"), make_beam_pipeline() as p:
        p | beam.Impulse() | LateBindingParDo(EmitBoundValue(), raise_error)
