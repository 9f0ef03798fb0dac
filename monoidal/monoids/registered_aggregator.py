"""Aggregators that a user's function constructs under a registered name."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.aggregator import Aggregator, DelegatingAggregator
from monoidal.monoids.inputs.selectors import describe_parameter, is_function


@dataclass(frozen=True)
class AggregatorFactory:
    """Calls `function`, and records the call, so that specs and state files can repeat it."""

    name: str
    function: Callable[..., Aggregator]

    @cached_property
    def signature(self) -> inspect.Signature:
        """The signature of `function`, without annotations."""
        signature = inspect.signature(self.function, annotation_format=Format.STRING)
        parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        return inspect.Signature(parameters)

    def accepts_keyword(self, name: str) -> bool:
        parameters = self.signature.parameters
        return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def __call__(self, /, *arguments: Any, **keywords: Any) -> RegisteredAggregator:
        try:
            call = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise MonoidalError(f"{self.name}{self.signature}: {error}") from None
        # A later change of a default must not change the meaning of a stored state.
        call.apply_defaults()
        inner = self.function(*call.args, **call.kwargs)
        if not isinstance(inner, Aggregator):
            raise MonoidalError(f"{self.name} must return an aggregator; got {inner!r:.60}")
        return RegisteredAggregator(self.name, call.args, call.kwargs, inner)


class RegisteredAggregator(DelegatingAggregator):
    """`inner`, as the factory `name` returned it for these arguments."""

    def __init__(
        self, name: str, arguments: Sequence[object], keywords: dict[str, object], inner: Aggregator
    ) -> None:
        self.name = name
        self.arguments = list(arguments)
        self.keywords = dict(sorted(keywords.items()))
        self.inner = inner
        self.plan = inner.plan
        self.names = inner.names
        texts = [describe_parameter(argument) for argument in arguments]
        texts += [f"{key}={describe_parameter(value)}" for key, value in self.keywords.items()]
        # `inner` is included so that a change of its dtype or its name rejects earlier states.
        self.description = f"{name}({', '.join(texts)}) as {inner}"
        self.storable = inner.storable or not any(
            map(is_function, [*arguments, *keywords.values()])
        )
