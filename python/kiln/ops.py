"""The library's operations, each an `Operation` under its own name."""

from kiln import _core
from kiln._operation import Operation


def __dir__() -> list[str]:
    return [signature.name for signature in _core.library()]


def __getattr__(name: str) -> Operation:
    if name.startswith("_") or name not in __dir__():
        raise AttributeError(f"kiln's library has no operation {name!r}")
    operation = globals()[name] = Operation({"op": name})
    return operation
