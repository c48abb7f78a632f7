"""Programs that specialize themselves to the arrays that they are called with."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kiln import _core
from kiln._arrays import Array, Place, as_list, lend, open_device, result_of
from kiln._kernel import Kernel, Schedule, Schedules, candidates, native_spec, to_json


@lru_cache(maxsize=4096)
def native_op(spec_and_schedule: str) -> _core.Op:
    return _core.Op(native_spec(*json.loads(spec_and_schedule)))


@dataclass
class Call:
    op: _core.Op
    place: Place
    device: _core.Device
    inputs: list[Array | None]
    outputs: list[Array]

    def spec(self) -> _core.Spec:
        return self.op.specialize(self.place.device, lend(self.inputs), lend(self.outputs))


class Operation:
    """A `def`. Call it with its tensors, by position or by name, and its parameters, by name.

    Four more keywords: `out` is an array to write (several in a tuple), `schedule` fixes knobs, `precision` may be
    "tf32", and `device` names another device to run on, for arrays that are on the host.
    """

    def __init__(self, program: Mapping[str, Any]) -> None:
        self._program = program
        self._signature = _core.signature(native_spec(program))
        self._input_names = [tensor.name for tensor in self._signature.inputs]
        self.__doc__ = f"{self._signature.text}\n\n{self._signature.description}"

    def __repr__(self) -> str:
        return f"<kiln operation {self._signature.name}>"

    def __call__(self, *tensors: Array | None, **keywords: Any) -> Any:
        call = self._bind(*tensors, **keywords)
        if call.device.id == call.place.device.id:
            call.op.launch(call.device, call.place.stream, lend(call.inputs), lend(call.outputs))
        else:
            present = [tensor for tensor in call.inputs if tensor is not None]
            Kernel(_core.compile(call.spec(), call.device))(*present, out=call.outputs)
        return result_of(call.outputs)

    def grad(self, *inputs: str) -> "Operation":
        """The gradient with respect to these inputs.

        It takes this operation's inputs and parameters, and `d_y` for each real output `y`.
        """
        if not inputs or "grad" in self._program:
            raise _core.UserError("grad takes the names of inputs of an operation that is no gradient itself")
        return Operation({**self._program, "grad": inputs})

    def spec(self, *tensors: Array | None, **keywords: Any) -> dict[str, Any]:
        """The spec that this call would compile."""
        return dict(json.loads(self._bind(*tensors, **keywords).spec().json()))

    def candidates(self, *tensors: Array | None, **keywords: Any) -> list[list[Schedule]]:
        """For each fused group of this call, its complete schedules, the default first."""
        call = self._bind(*tensors, **keywords)
        return candidates(json.loads(call.spec().json()), call.device.id)

    def _bind(
        self,
        *tensors: Array | None,
        out: Array | Sequence[Array] | None = None,
        schedule: Schedules | None = None,
        precision: str = "exact",
        device: str | None = None,
        **params: Any,
    ) -> Call:
        inputs = [*tensors, *(params.pop(name, None) for name in self._input_names[len(tensors) :])]
        op = native_op(to_json([{**self._program, "params": params, "precision": precision}, schedule]))
        place = Place([*inputs, *as_list(out)])
        outputs = as_list(out) or place.allocate(op.infer_outputs(lend(inputs)))
        return Call(op, place, open_device(device) if device else place.device, inputs, outputs)


def define(source: str, name: str | None = None) -> Operation:
    """The `def` of the source that has this name, or else its last."""
    return Operation({"source": source} | ({"op": name} if name else {}))
