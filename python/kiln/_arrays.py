"""What kiln needs of each array library: where an array is, how to lend its memory, and how to make one."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from kiln._core import Device, Kernel, NumPyCall, Op, TensorInfo, UserError

Array = Any

# The libraries agree on these names.
DTYPE_NAMES = {
    "bf16": "bfloat16",
    "bool": "bool",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

open_device = cache(Device.open)


@cache
def device_at(index: int) -> Device:
    """A CUDA device, or the host for -1."""
    return open_device(f"cuda:{index}" if index >= 0 else "cpu")


class Library:
    """The base of the libraries. It works on NumPy's arrays."""

    def place(self, array: Array) -> tuple[Device, int | None]:
        """The array's device, and the handle of the stream that the library is now working on, if it shows one."""
        return device_at(-1), None

    def lend(self, array: Array) -> Any:
        """Something that `kiln._core` takes for the array's memory."""
        if array is None:
            return None
        if array.dtype.kind not in "biuf" or not array.dtype.isnative or not array.flags.aligned:
            raise UserError(f"kiln takes aligned booleans, integers and reals in native byte order, not {array.dtype}")
        return np.asarray(array)

    def empty(self, like: Array, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
        """A dense array on the device of `like`."""
        if dtype == "bf16":
            raise UserError("NumPy has no bf16: pass PyTorch tensors, or give the output another type")
        block = np.empty(shape, DTYPE_NAMES[dtype])
        return np.ndarray(shape, block.dtype, block, strides=[stride * block.itemsize for stride in strides])

    def allocate(self, like: Array, tensors: Sequence[TensorInfo]) -> list[Array]:
        return [self.empty(like, tensor.dtype, tensor.shape, tensor.strides) for tensor in tensors]

    def overwrite(self, array: Array) -> None:
        """Called before kiln writes to an array of the caller's."""

    def shortcut(self, program: Op | Kernel, inputs: tuple[Array | None, ...], out: Array | None, /) -> Array | None:
        """Makes a whole call and gives its result, if the library has a quicker way for it."""
        return None

    def needs_gradient(self, arrays: Sequence[Array | None]) -> bool:
        return False


class NumPy(Library):
    dtypes: ClassVar = {name: np.dtype(long_name) for name, long_name in DTYPE_NAMES.items() if name != "bf16"}
    shortcut = staticmethod(NumPyCall(np, dtypes).call)


class CuPy(Library):
    def __init__(self) -> None:
        self.cupy = import_module("cupy")

    def place(self, array: Array) -> tuple[Device, int | None]:
        index = array.device.id
        return device_at(index), self.cupy.cuda.get_current_stream(index).ptr

    def lend(self, array: Array) -> Any:
        return array.__dlpack__(stream=-1)  # Without waiting, since kiln joins CuPy's own stream.

    def empty(self, like: Array, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
        with like.device:
            block = self.cupy.empty(shape, DTYPE_NAMES[dtype])
        return self.cupy.ndarray(shape, block.dtype, block.data, [stride * block.itemsize for stride in strides])


class Jax(Library):
    """JAX shows no stream, so a call waits for its arrays, runs on kiln's own stream, and waits for that."""

    def __init__(self) -> None:
        self.jax = import_module("jax")

    def concrete(self, array: Array) -> Array:
        if isinstance(array, self.jax.core.Tracer):
            raise UserError("kiln cannot be traced by jax.jit, jax.grad or jax.vmap: call it outside them")
        return array.block_until_ready()

    def place(self, array: Array) -> tuple[Device, int | None]:
        kind, index = self.concrete(array).__dlpack_device__()
        return device_at(-1 if kind == 1 else index), None

    def lend(self, array: Array) -> Any:
        return self.concrete(array).__dlpack__()

    def empty(self, like: Array, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
        array = self.jax.numpy.empty(shape, DTYPE_NAMES[dtype], device=like.device)
        if array.dtype.name != DTYPE_NAMES[dtype]:
            raise UserError(f"the result is {dtype}, which JAX has only with jax_enable_x64")
        return array

    def overwrite(self, array: Array) -> None:
        raise UserError("JAX arrays cannot be changed, so they cannot be passed as `out`")


def pytorch() -> Library:
    library: Library = import_module("kiln._torch").PyTorch()
    return library


class Libraries(dict[type, Library]):
    """The library of each type of array. None is imported until one of its arrays is seen."""

    def __missing__(self, kind: type) -> Library:
        known = {"numpy": NumPy, "torch": pytorch, "cupy": CuPy, "jax": Jax, "jaxlib": Jax}
        for base in kind.__mro__:
            if make := known.get(base.__module__.partition(".")[0]):
                return self.setdefault(kind, make())
        raise TypeError(f"kiln takes arrays of NumPy, PyTorch, CuPy or JAX, not {kind.__name__}")


LIBRARIES = Libraries({type(None): Library()})


def lend(arrays: Sequence[Array | None]) -> list[Any]:
    """Each result serves one call of `kiln._core`."""
    return [LIBRARIES[type(array)].lend(array) for array in arrays]


def first_of(inputs: Sequence[Array | None], outputs: Sequence[Array]) -> Array | None:
    """The array that gives a call its library, device and stream."""
    for array in inputs:
        if array is not None:
            return array
    return outputs[0] if outputs else None


def as_sequence(out: Array | Sequence[Array] | None) -> Sequence[Array]:
    return () if out is None else out if isinstance(out, (tuple, list)) else (out,)


def given_outputs(out: Array | Sequence[Array] | None) -> Sequence[Array]:
    """The arrays of an `out` argument, which are about to be written."""
    outputs = as_sequence(out)
    for array in outputs:
        LIBRARIES[type(array)].overwrite(array)
    return outputs


def result_of(outputs: Sequence[Array]) -> Array | tuple[Array, ...]:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
