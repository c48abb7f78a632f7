"""Specs, and the kernels that they compile to."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from kiln import _core
from kiln._arrays import Array, Place, as_list, lend, open_device, result_of

Spec = Mapping[str, Any] | str | os.PathLike[str]
"""What a spec file holds, or that file's path."""

Schedule = Mapping[str, int | str]
"""Knobs to fix, and perhaps a "template"."""

Schedules = Schedule | Sequence[Schedule]
"""One for all the fused groups of a program, or one for each."""


def to_json(value: Any) -> str:
    return json.dumps(value, default=lambda scalar: scalar.tolist())  # NumPy's scalars and arrays


def native_schedule(schedule: Schedule) -> _core.Schedule:
    knobs = {knob: int(value) for knob, value in schedule.items() if knob != "template"}
    return _core.Schedule(str(schedule.get("template", "")), knobs)


def plain_schedule(schedule: _core.Schedule) -> Schedule:
    return {"template": schedule.template, **schedule.knobs}


def native_specs(spec: Spec) -> list[_core.Spec]:
    return [_core.Spec.parse(to_json(spec))] if isinstance(spec, Mapping) else _core.Spec.load_list(os.fspath(spec))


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

        Arrays on the host may have any layout if the kernel is for another device: they are copied there and back.
        """
        place = Place([*inputs, *as_list(out)])
        outputs = as_list(out) or place.allocate(self._native.outputs)
        if place.device.id == "cpu" != self._native.device.id:
            self._native.run_from_host(lend(inputs), lend(outputs))
        else:
            workspace = place.workspace(self._native.workspace_bytes)
            self._native.launch(place.stream, lend(inputs), lend(outputs), *lend([workspace]))
        return result_of(outputs)

    def time(self) -> float:
        """The median seconds of one call on random data, with cold caches."""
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
    groups = _core.candidate_schedules(native_spec(spec), native_device(device))
    return [[plain_schedule(schedule) for schedule in group] for group in groups]
