"""What kiln needs of each array library: where an array is, how to lend it through DLPack, and how to make one."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from kiln._core import Device, TensorInfo, UserError

Array = Any

# NumPy and PyTorch agree on these names.
DTYPE_NAMES = {
    "bf16": "bfloat16",
    "bool": "bool",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class Library(Protocol):
    def device(self, array: Array) -> str:
        """As `Device.open` names it."""

    def stream(self, array: Array) -> int | None:
        """The handle of the stream that the library is now working on, if it has streams."""

    def lend(self, array: Array) -> Any:
        """Something that `kiln._core` takes for the array's memory."""

    def empty(self, like: Array, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
        """A dense array on the device of `like`."""


class NumPy:
    def device(self, array: Array) -> str:
        return "cpu"

    def stream(self, array: Array) -> None:
        return None

    def lend(self, array: Array) -> Any:
        if array.dtype.kind not in "biuf" or not array.dtype.isnative or not array.flags.aligned:
            raise UserError(f"kiln takes aligned booleans, integers and reals in native byte order, not {array.dtype}")
        return np.asarray(array)

    def empty(self, like: Array, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
        if dtype == "bf16":
            raise UserError("NumPy has no bf16: pass PyTorch tensors, or give the output another type")
        block = np.empty(shape, DTYPE_NAMES[dtype])
        return np.ndarray(shape, block.dtype, block, strides=[stride * block.itemsize for stride in strides])


class PyTorch:
    def __init__(self) -> None:
        import torch

        self.torch: Any = torch

    def device(self, array: Array) -> str:
        return str(array.device)

    def stream(self, array: Array) -> int | None:
        return self.torch.cuda.current_stream(array.device).cuda_stream if array.is_cuda else None

    def lend(self, array: Array) -> Any:
        return self.torch.to_dlpack(array.detach())

    def empty(self, like: Array, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
        return like.new_empty_strided(shape, strides, dtype=getattr(self.torch, DTYPE_NAMES[dtype]))


LIBRARIES: dict[str, type[Library]] = {"numpy": NumPy, "torch": PyTorch}

open_device = cache(Device.open)


@cache
def library_of_type(kind: type) -> Library:
    for base in kind.__mro__:
        if library := LIBRARIES.get(base.__module__.partition(".")[0]):
            return library()
    raise TypeError(f"kiln takes arrays of {' or '.join(LIBRARIES)}, not {kind.__name__}")


def library_of(array: Array) -> Library:
    kind: type = type(array)
    return library_of_type(kind)


def lend(arrays: Sequence[Array | None]) -> list[Any]:
    """Each result serves one call of `kiln._core`."""
    return [None if array is None else library_of(array).lend(array) for array in arrays]


def as_list(out: Array | Sequence[Array] | None) -> list[Array]:
    return [] if out is None else list(out) if isinstance(out, tuple | list) else [out]


def result_of(outputs: list[Array]) -> Array | tuple[Array, ...]:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Place:
    """The library, device and stream of a call: those of its first array, or NumPy's if it has none."""

    def __init__(self, arrays: Sequence[Array | None]) -> None:
        self.like = next((array for array in arrays if array is not None), None)
        self.library = NumPy() if self.like is None else library_of(self.like)
        self.device = open_device(self.library.device(self.like))
        self.stream = self.library.stream(self.like)

    def allocate(self, tensors: Sequence[TensorInfo]) -> list[Array]:
        return [self.library.empty(self.like, tensor.dtype, tensor.shape, tensor.strides) for tensor in tensors]

    def workspace(self, size: int) -> Array | None:
        return self.library.empty(self.like, "u8", [size], [1]) if size else None
