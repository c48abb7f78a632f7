"""Specs, and the kernels that they compile to."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from kiln import _core
from kiln._arrays import LIBRARIES, Array, first_of, given_outputs, lend, open_device, result_of

Spec = Mapping[str, Any] | str | os.PathLike[str]
"""What a spec file holds, or that file's path."""

Schedule = Mapping[str, int | str]
"""Knobs to fix, and perhaps a "template"."""

Schedules = Schedule | Sequence[Schedule]
"""One for all the fused groups of a program, or one for each."""

PARAMETER_KINDS = 'a parameter is a number, a list, or kiln source such as "v => 2 * v"'


def plain(value: Any) -> Any:
    """The same, in the types that JSON has."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return plain(value.tolist())
    if isinstance(value, str | int | float | None):
        return value
    raise _core.UserError(f"{PARAMETER_KINDS}, not {value!r}")


def native_schedule(schedule: Schedule) -> _core.Schedule:
    knobs = {knob: int(value) for knob, value in schedule.items() if knob != "template"}
    return _core.Schedule(str(schedule.get("template", "")), knobs)


def plain_schedule(schedule: _core.Schedule) -> Schedule:
    return {"template": schedule.template, **schedule.knobs}


def plain_candidates(spec: _core.Spec, device: _core.Device) -> list[list[Schedule]]:
    return [[plain_schedule(schedule) for schedule in group] for group in _core.candidate_schedules(spec, device)]


def native_specs(spec: Spec) -> list[_core.Spec]:
    if isinstance(spec, Mapping):
        return [_core.Spec.parse(json.dumps(plain(spec)))]
    return _core.Spec.load_list(os.fspath(spec))


def native_spec(spec: Spec, schedule: Schedules | None = None) -> _core.Spec:
    native, *others = native_specs(spec)
    if others:
        raise _core.UserError(f"{spec} holds {1 + len(others)} specs, not one")
    if isinstance(schedule, Mapping):
        native.schedule = native_schedule(schedule)
    elif schedule is not None:
        native.group_schedules = [native_schedule(group) for group in schedule]
    return native


def native_device(device: str | None) -> _core.Device:
    return open_device(device) if device else _core.Device.best()


class Kernel:
    """One specialization of a program, loaded on a device."""

    def __init__(self, native: _core.Kernel) -> None:
        self._native = native

    @property
    def source(self) -> str:
        """The generated OpenCL C."""
        return self._native.source

    def __call__(self, *inputs: Array, out: Array | Sequence[Array] | None = None) -> Any:
        """Runs on arrays that have the spec's layouts, given in the order declared.

        The sizes in the spec's "dynamic" may have any values.

        Arrays on the host may have any layout if the kernel is for another device: they are copied there and back.
        """
        if inputs and (result := LIBRARIES[type(inputs[0])].shortcut(self._native, inputs, out)) is not None:
            return result
        return result_of(self.run(inputs, given_outputs(out)))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        """As a call, with sequences. With no outputs given, it allocates them."""
        first = first_of(inputs, outputs)
        library = LIBRARIES[type(first)]
        device, stream = library.place(first)
        outputs = outputs or library.allocate(first, self._native.infer_outputs(lend(inputs)))
        if device.id == "cpu" != self._native.device.id:
            self._native.run_from_host(lend(inputs), lend(outputs))
        else:
            size = self._native.workspace_bytes(lend(inputs), lend(outputs))
            workspace = library.empty(first, "u8", [size], [1]) if size else None
            self._native.launch(stream, lend(inputs), lend([*outputs, workspace]))
        return outputs

    def time(self) -> float:
        """The seconds of one call on random data, with cold caches on a GPU."""
        return self._native.time()


def compile(
    spec: Spec, device: str | None = None, schedule: Schedules | None = None, lock: str | None = None
) -> Kernel:
    """Compiles for a device such as "cuda:0", "opencl" or "cpu"; by default, for the best one present.

    `lock` is a file of tuned schedules, in place of the one that KILN_LOCK names; "" is none.
    """
    native = native_spec(spec, schedule)
    if lock is not None:
        native.lock = os.fspath(lock)
    return Kernel(_core.compile(native, native_device(device)))


def candidates(spec: Spec, device: str | None = None) -> list[list[Schedule]]:
    """For each fused group, the complete schedules that keep what the spec fixes, the default first."""
    return plain_candidates(native_spec(spec), native_device(device))
