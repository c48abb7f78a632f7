"""PyTorch's tensors, and one custom operator through which autograd and torch.compile see any kiln program."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from kiln import _core
from kiln._arrays import DTYPE_NAMES, Array, Library, as_sequence, device_at
from kiln._binding import Binding, binding_of, differentiated

DTYPES = {name: getattr(torch, long_name) for name, long_name in DTYPE_NAMES.items()}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


class PyTorch(Library):
    shortcut = staticmethod(_core.TorchCall(torch, DTYPES).call)

    def lend(self, array: Array) -> Any:
        if array.is_neg():
            raise _core.UserError("the tensor is negated lazily, and its memory is not: call resolve_neg() on it")
        return to_dlpack(array)

    def place(self, array: Array) -> tuple[_core.Device, int | None]:
        index = array.get_device()
        # As torch.compile's own code does; the public way takes as long as a launch.
        return device_at(index), torch._C._cuda_getCurrentRawStream(index) if index >= 0 else None

    def empty(self, like: Array, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
        return like.new_empty_strided(shape, strides, dtype=DTYPES[dtype])

    def overwrite(self, array: Array) -> None:
        if array.requires_grad and torch.is_grad_enabled():
            raise _core.UserError("`out` requires a gradient, which writing to it would spoil; use torch.no_grad()")
        torch.autograd.graph.increment_version(array)

    def needs_gradient(self, arrays: Sequence[Array | None]) -> bool:
        for array in arrays:
            if getattr(array, "requires_grad", False):
                return torch.is_grad_enabled()
        return False


@lru_cache(maxsize=4096)
def parsed_binding(spec: str) -> Binding:
    return Binding(_core.Spec.parse(spec))


def spread(tensors: Sequence[Any], given: str) -> list[Any]:
    """The inputs in their places. `given` has "1" for each that is present, and "0" for each that is not."""
    remaining = iter(tensors)
    return [next(remaining) if mark == "1" else None for mark in given]


def record(spec: str, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    given = "".join(["0" if tensor is None else "1" for tensor in inputs])
    outputs: list[Tensor] = call([tensor for tensor in inputs if tensor is not None], given, spec)
    return outputs


@torch.library.custom_op("kiln::call", mutates_args=(), tags=(torch.Tag.needs_exact_strides,))
def call(tensors: list[Tensor], given: str, spec: str) -> list[Tensor]:
    return list(parsed_binding(spec).run(spread(tensors, given)))


@call.register_fake
def call_without_data(tensors: list[Tensor], given: str, spec: str) -> list[Tensor]:
    # Making a symbolic size an int has torch.compile specialize on it, as kiln does.
    layouts = [(NAMES[tensor.dtype], [*map(int, tensor.shape)], [*map(int, tensor.stride())]) for tensor in tensors]
    return PyTorch().allocate(tensors[0], parsed_binding(spec).op.infer_outputs(spread(layouts, given)))


def remember(ctx: Any, inputs: tuple[list[Tensor], str, str], output: list[Tensor]) -> None:
    tensors, ctx.given, ctx.spec = inputs
    ctx.is_real = [tensor.is_floating_point() for tensor in output]
    ctx.save_for_backward(*tensors)


@lru_cache(maxsize=4096)
def gradient_of(spec: str, wanted: tuple[str, ...]) -> str:
    forward = json.loads(spec)
    forward.pop("schedule", None)  # The gradient has other groups, with other knobs.
    return json.dumps(differentiated(forward, wanted))


def backward(ctx: Any, d_outputs: list[Tensor]) -> tuple[list[Tensor | None], None, None]:
    forward = parsed_binding(ctx.spec)
    names = [*compress(forward.input_names, map(int, ctx.given))]
    wanted = tuple(compress(names, ctx.needs_input_grad[0]))
    inputs = spread(ctx.saved_tensors, ctx.given.ljust(len(forward.input_names), "0"))
    spec = gradient_of(ctx.spec, wanted)
    seed_names = parsed_binding(spec).input_names[len(inputs) :]  # each is d_NAME, or d3_NAME at the third order
    seeds = dict(compress(zip(forward.output_names, d_outputs, strict=True), ctx.is_real))
    d_inputs = record(spec, inputs + [seeds.get(name.partition("_")[2]) for name in seed_names])
    return [d_inputs[wanted.index(name)] if name in wanted else None for name in names], None, None


call.register_autograd(backward, setup_context=remember)


def spec_of(program: str, keywords: Mapping[str, Any]) -> str:
    return binding_of(program, keywords).spec.json()


# What torch.compiler.assume_constant_result does, without the seconds that it takes to import torch.compile.
spec_of._dynamo_marked_constant = True  # type: ignore[attr-defined]


def recorded_call(
    program: str, keywords: Mapping[str, Any], inputs: Sequence[Tensor | None], out: Tensor | Sequence[Tensor] | None
) -> Sequence[Tensor]:
    if "device" in keywords:
        raise _core.UserError("under autograd or torch.compile, kiln runs where the tensors are: remove `device`")
    results = record(spec_of(program, keywords), inputs)
    if out is None:
        return results
    return [output.copy_(result) for output, result in zip(as_sequence(out), results, strict=True)]
