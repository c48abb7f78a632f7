"""The search for schedules, in this process or spread over an executor's."""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from pathlib import Path

from kiln import _core
from kiln._kernel import Schedule, Spec, native_device, native_specs, plain_schedule

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Trial:
    """What became of one candidate."""

    schedule: list[Schedule]  # one for each fused group
    outcome: str  # "correct", "not_compiled", "crashed", "timed_out" or "wrong"
    microseconds: float | None
    message: str


@dataclass(frozen=True)
class Tuning:
    """The search for one spec's schedule."""

    title: str
    status: str  # "tuned", "locked" or "failed"
    summary: str
    trials: list[Trial]  # the default first
    best: Trial | None
    untried: int
    seconds: float


def plain_tuning(native: _core.Tuning) -> Tuning:
    trials = [
        Trial(list(map(plain_schedule, trial.schedules)), trial.outcome.name, trial.microseconds, trial.message)
        for trial in native.trials
    ]
    best = trials[native.best] if native.lock else None
    return Tuning(native.title, native.status.name, native.summary(), trials, best, native.untried, native.seconds)


@dataclass(frozen=True)
class Settings:
    device: str | None
    force: bool
    budget_seconds: float | None
    timeout_seconds: float

    def tune(self, specs: list[_core.Spec], lock: str) -> list[_core.Tuning]:
        return _core.tune(
            specs, native_device(self.device), lock, self.force, self.budget_seconds, self.timeout_seconds
        )


def tune_elsewhere(settings: Settings, spec: str, lock_contents: bytes) -> str:
    """One task. Only text comes and goes, so its machine need share no file with the caller's."""
    with tempfile.TemporaryDirectory() as folder:
        lock = Path(folder, "kiln.lock.json")
        lock.write_bytes(lock_contents)
        return settings.tune([_core.Spec.parse(spec)], str(lock))[0].json()


def spread(settings: Settings, specs: list[_core.Spec], lock: str, executor: Executor) -> list[_core.Tuning]:
    if lock:
        _core.add_to_lock(lock, "")  # refuses a damaged or unwritable file before any work
    contents = Path(lock).read_bytes() if lock else b""
    tasks = [executor.submit(tune_elsewhere, settings, spec.json(), contents) for spec in specs]
    try:
        for task in as_completed(tasks):  # one that fails is raised only when the others are recorded
            if lock and not task.exception():
                _core.add_to_lock(lock, _core.Tuning.parse(task.result()).lock)
    finally:
        for task in tasks:
            task.cancel()
    return [_core.Tuning.parse(task.result()) for task in tasks]


def tune(
    specs: Spec | Sequence[Spec],
    device: str | None = None,
    *,
    lock: File | None = None,
    force: bool = False,
    budget_seconds: float | None = None,
    timeout_seconds: float = 10,
    executor: Executor | None = None,
    report: File | None = None,
    results: File | None = None,
) -> list[Tuning]:
    """Searches each spec's schedules, and adds the best to a lock file: KILN_LOCK or kiln.lock.json, or "" for none.

    With an `executor`, each spec is one task, and `device` names a device of the machine that runs it. `report` and
    `results` are files to write: a web page, and every measurement in the T4 format.
    """
    listed = specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]
    natives = [native for spec in listed for native in native_specs(spec)]
    lock_path = os.environ.get("KILN_LOCK", "kiln.lock.json") if lock is None else os.fspath(lock)
    settings = Settings(device, force, budget_seconds, timeout_seconds)
    tunings = spread(settings, natives, lock_path, executor) if executor else settings.tune(natives, lock_path)
    for path, text_of in ((report, _core.tuning_report), (results, _core.tuning_results)):
        if path is not None:
            Path(path).write_text(text_of(tunings), encoding="utf-8")
    return [plain_tuning(tuning) for tuning in tunings]
