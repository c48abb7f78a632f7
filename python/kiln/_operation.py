"""Programs that specialize themselves to the arrays that they are called with."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from kiln import _core
from kiln._arrays import LIBRARIES, Array, as_sequence, first_of, given_outputs, result_of
from kiln._binding import binding_of, differentiated
from kiln._kernel import Schedule, plain_candidates


class Operation:
    """A `def`. Call it with its tensors, by position or by name, and its parameters, by name.

    Four more keywords: `out` is an array to write (several in a tuple), `schedule` fixes knobs, `precision` may be
    "tf32", and `device` names another device to run on, for arrays that are on the host.
    """

    def __init__(self, program: Mapping[str, Any]) -> None:
        self._program = json.dumps(program)
        self._plain = binding_of(self._program, {})
        self._input_names = tuple(self._plain.input_names)
        signature = self._plain.op.signature
        self.__doc__ = f"{signature.text}\n\n{signature.description}"

    def __repr__(self) -> str:
        return f"<kiln operation {self._plain.op.signature.name}>"

    def __call__(self, *tensors: Array | None, out: Array | Sequence[Array] | None = None, **keywords: Any) -> Any:
        torch = sys.modules.get("torch")
        # The plainest call is tried first, and by the least Python, since a launch takes only microseconds.
        is_plain = tensors and not keywords and not (torch and torch.compiler.is_dynamo_compiling())
        if is_plain and (result := LIBRARIES[type(tensors[0])].shortcut(self._plain.op, tensors, out)) is not None:
            return result
        inputs = self._take_inputs(tensors, keywords)
        if not (torch and torch.compiler.is_compiling()):
            binding = binding_of(self._program, keywords) if keywords else self._plain
            library = LIBRARIES[type(first_of(inputs, ()))]
            if (
                not is_plain
                and binding.device is None
                and (result := library.shortcut(binding.op, inputs, out)) is not None
            ):
                return result
            if not library.needs_gradient(inputs):
                return result_of(binding.run(inputs, given_outputs(out)))
        from kiln._torch import recorded_call

        return result_of(recorded_call(self._program, keywords, inputs, out))

    def grad(self, *inputs: str) -> "Operation":
        """The gradient with respect to these inputs.

        It takes this operation's inputs and parameters, and `d_y` for each real output `y`. It has gradients in turn.
        """
        if not inputs:
            raise _core.UserError("grad needs the name of at least one input")
        return Operation(differentiated(json.loads(self._program), inputs))

    def spec(self, *tensors: Array | None, **keywords: Any) -> dict[str, Any]:
        """The spec that this call would compile."""
        spec, _ = self._specialize(tensors, keywords)
        return dict(json.loads(spec.json()))

    def candidates(self, *tensors: Array | None, **keywords: Any) -> list[list[Schedule]]:
        """For each fused group of this call, its complete schedules, the default first."""
        return plain_candidates(*self._specialize(tensors, keywords))

    def _take_inputs(self, tensors: tuple[Array | None, ...], keywords: dict[str, Any]) -> tuple[Array | None, ...]:
        """Adds to the tensors those that are passed by name, which it removes from the keywords."""
        later = self._input_names[len(tensors) :]
        for name in later:
            if name in keywords:
                return (*tensors, *[keywords.pop(name, None) for name in later])
        return tensors

    def _specialize(
        self, tensors: tuple[Array | None, ...], keywords: dict[str, Any]
    ) -> tuple[_core.Spec, _core.Device]:
        inputs, outputs = self._take_inputs(tensors, keywords), as_sequence(keywords.pop("out", None))
        return binding_of(self._program, keywords).specialize(inputs, outputs)


def define(source: str, name: str | None = None) -> Operation:
    """The `def` of the source that has this name, or else its last."""
    return Operation({"source": source} | ({"op": name} if name else {}))
