"""A program with its parameters: the part of a call that does not depend on its arrays."""

import json
import pickle
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from kiln import _core
from kiln._arrays import LIBRARIES, Array, first_of, lend, open_device
from kiln._kernel import PARAMETER_KINDS, Kernel, native_spec


class Binding:
    def __init__(self, spec: _core.Spec, device: str | None = None) -> None:
        self.spec = spec
        self.op = _core.Op(spec)
        self.input_names = [tensor.name for tensor in self.op.signature.inputs]
        self.output_names = self.op.signature.outputs
        self.device = open_device(device) if device else None

    def allocate(self, inputs: Sequence[Array | None]) -> list[Array]:
        first = first_of(inputs, ())
        return LIBRARIES[type(first)].allocate(first, self.op.infer_outputs(lend(inputs)))

    def specialize(self, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> tuple[_core.Spec, _core.Device]:
        """What a call compiles, and for which device."""
        first = first_of(inputs, outputs)
        home, _ = LIBRARIES[type(first)].place(first)
        return self.op.specialize(home, lend(inputs), lend(outputs or self.allocate(inputs))), self.device or home

    def run(self, inputs: Sequence[Array | None], outputs: Sequence[Array] = ()) -> Sequence[Array]:
        first = first_of(inputs, outputs)
        device, stream = LIBRARIES[type(first)].place(first)
        outputs = outputs or self.allocate(inputs)
        if self.device is None or self.device.id == device.id:
            self.op.launch(device, stream, lend(inputs), lend(outputs))
        else:
            present = [tensor for tensor in inputs if tensor is not None]
            Kernel(_core.compile(*self.specialize(inputs, outputs))).run(present, outputs)
        return outputs


def differentiated(spec: Mapping[str, Any], inputs: Sequence[str]) -> dict[str, Any]:
    """The spec of the gradient with respect to these inputs."""
    if "grad" not in spec:
        return {**spec, "grad": inputs}
    return {**spec, "grad_again": [*spec.get("grad_again", []), inputs]}


@lru_cache(maxsize=4096)
def unpickled_binding(program: str, pickled_keywords: bytes) -> Binding:
    params = pickle.loads(pickled_keywords)
    schedule, device = params.pop("schedule", None), params.pop("device", None)
    for name, value in params.items():
        if getattr(value, "ndim", 0) > 1:
            raise _core.UserError(f"{binding_of(program, {}).op.signature.text} has no tensor {name}")
    spec = {**json.loads(program), "precision": params.pop("precision", "exact"), "params": params}
    return Binding(native_spec(spec, schedule), device)


def binding_of(program: str, keywords: Mapping[str, Any]) -> Binding:
    """For a program as JSON, and a call's keywords but for its tensors."""
    try:
        # The quickest key that takes lists, and that tells 1 from 1.0 and True.
        key = pickle.dumps(keywords)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _core.UserError(f"{PARAMETER_KINDS}: {error}") from None
    return unpickled_binding(program, key)
