"""Turns a row of a workloads file into inputs, a kiln spec, the same in PyTorch, and its least possible cost."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Case = dict[str, Any]
Spec = dict[str, Any]
Function = Callable[..., Tensor]

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
CHANNELS_LAST = [0, 2, 3, 1]
MVN_EPS = 1e-5
VALUE: dict[str, Function] = {
    "identity": lambda x: x,
    "relu": F.relu,
    "cos": torch.cos,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "softplus": F.softplus,
    "silu": F.silu,
}
DERIVATIVE: dict[str, Function] = {
    "cos": lambda x: -torch.sin(x),
    "sigmoid": lambda x: torch.sigmoid(x) * torch.sigmoid(-x),
    "tanh": lambda x: 1 - torch.tanh(x) ** 2,
    "gelu": lambda x: 0.5 * (1 + torch.erf(x * 0.5**0.5)) + x * torch.exp(-0.5 * x * x) * 0.3989422804014327,
}


@dataclass
class Problem:
    program: Spec  # the spec, but for its tensors
    make_inputs: Callable[[], dict[str, Tensor]]  # by kiln's names, in the order that `function` takes them
    function: Function
    flops: float = 0  # multiply-adds count twice; 0 where memory is the limit
    read_fraction: float = 1  # share of the inputs that the result depends on
    dedicated: Function | None = None  # PyTorch's own kernel for the job, where `function` does not reach it
    output: str = "y"


def for_cpu(case: Case) -> Case:
    """An eighth of the first dimension, and f32 in place of the 16-bit types."""
    first = max(1, case["shape"][0] // 8)
    small = case | {"shape": [first, *case["shape"][1:]], "tf32": False}
    if "slice" in case:
        small["slice"] = [[0, first, 1], *case["slice"][1:]]
    return small if case["dtype"] == "f64" else small | {"dtype": "f32"}


def random(case: Case, *shape: int) -> Tensor:
    x = torch.randn(shape, device=case["device"], dtype=DTYPES[case["dtype"]])
    if case.get("layout") == "nhwc" and x.dim() == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    return x


def view(case: Case) -> Tensor:
    x = random(case, *case["shape"])
    if "slice" in case:
        x = x[tuple(slice(*bounds) for bounds in case["slice"])]
    return x.permute(case["permute"]) if "permute" in case else x


def activation(case: Case) -> Problem:
    derivative = case["mode"] == "derivative"
    act = (DERIVATIVE if derivative else VALUE)[case["fn"]]
    program = {"op": "activation", "params": {"act": case["fn"], "derivative": derivative}}
    return Problem(program, lambda: {"x": view(case)}, lambda x: act(x).contiguous())


def mvn(case: Case) -> Problem:
    axes = (1, 2, 3) if case["across_channels"] else (2, 3)
    slope = case["slope"]

    def make_inputs() -> dict[str, Tensor]:
        affine = ("scale", "shift") if case["affine"] else ()
        return {"x": view(case)} | {name: random(case, case["shape"][1]) for name in affine}

    def function(x: Tensor, *affine: Tensor) -> Tensor:
        y = x.to(torch.promote_types(x.dtype, torch.float32))
        if case["variance"]:
            var, mean = torch.var_mean(y, axes, correction=0, keepdim=True)
            y = (y - mean) / (var.sqrt() + MVN_EPS)
        else:
            y = y - y.mean(axes, keepdim=True)
        if affine:
            y = y * affine[0][:, None, None] + affine[1][:, None, None]
        return (y if slope == 1 else F.leaky_relu(y, slope)).to(x.dtype)

    def group_norm(x: Tensor, *affine: Tensor) -> Tensor:  # eps moves under the root
        scale, shift = affine or (None, None)
        y = F.group_norm(x, 1 if case["across_channels"] else x.shape[1], scale, shift, eps=MVN_EPS**2)
        return y if slope == 1 else F.leaky_relu_(y, slope)

    act = "identity" if slope == 1 else f"v => leaky_relu(v, {slope})"
    params = {"across_channels": case["across_channels"], "variance": case["variance"], "eps": MVN_EPS, "act": act}
    program = {"op": "mvn", "params": params}
    return Problem(program, make_inputs, function, dedicated=group_norm if case["variance"] else None)


def deconv(case: Case) -> Problem:
    n, c, *size = case["shape"]
    k, groups = case["out_channels"], case["groups"]
    geometry = zip(size, case["stride"], case["pad"], case["filter"], case["out_pad"], strict=True)
    out = [(i - 1) * s - 2 * p + f + extra for i, s, p, f, extra in geometry]
    scale = (c / groups * prod(case["filter"]) / prod(case["stride"])) ** -0.5

    def make_inputs() -> dict[str, Tensor]:
        inputs = {"x": view(case), "w": random(case, c, k // groups, *case["filter"]) * scale}
        inputs |= {"bias": random(case, k)} if case["bias"] else {}
        return inputs | ({"add": random(case, n, k, *out)} if case["residual"] else {})

    def function(x: Tensor, w: Tensor, *rest: Tensor) -> Tensor:
        bias = rest[0] if case["bias"] else None
        y = F.conv_transpose2d(x, w, bias, case["stride"], case["pad"], case["out_pad"], groups)
        return VALUE[case["fn"]](y + rest[-1] if case["residual"] else y)

    params = {key: case[key] for key in ("stride", "pad", "out_pad", "groups")} | {"act": case["fn"]}
    flops = 2 * prod(case["shape"]) * k / groups * prod(case["filter"])
    return Problem({"op": "deconv", "params": params}, make_inputs, function, flops)


def wgrad(case: Case) -> Problem:
    n, c, *size = case["shape"]
    k, groups = case["out_channels"], case["groups"]
    geometry = zip(size, case["stride"], case["pad"], case["filter"], strict=True)
    out = [(i + 2 * p - f) // s + 1 for i, s, p, f in geometry]
    weight = random(case, k, c // groups, *case["filter"])  # gives the result its shape and layout

    def function(x: Tensor, dy: Tensor) -> Tensor:
        settings = case["stride"], case["pad"], [1, 1], False, [0, 0], groups, [False, True, False]
        gradients: list[Tensor] = torch.ops.aten.convolution_backward(dy, x, weight.to(x.dtype), None, *settings)
        return gradients[1]

    program = {"op": "conv_weight_grad", "params": {key: case[key] for key in ("filter", "stride", "pad", "groups")}}
    flops = 2 * weight.numel() * n * prod(out)
    return Problem(program, lambda: {"x": view(case), "dy": random(case, n, k, *out)}, function, flops, output="dw")


def band(case: Case) -> Problem:
    rows, columns = view(case | {"device": "meta"}).shape[-2:]
    lower, upper = case["lower"], case["upper"]

    def inside(device: torch.device | str) -> Tensor:
        below = torch.arange(rows, device=device)[:, None] - torch.arange(columns, device=device)
        return (below <= (rows if lower < 0 else lower)) & (-below <= (columns if upper < 0 else upper))

    def triangles(x: Tensor) -> Tensor:
        if lower < 0:
            return x.tril(upper)
        return x.triu(-lower) if upper < 0 else x.triu(-lower).tril_(upper)

    return Problem(
        {"op": "matrix_band", "params": {"lower": lower, "upper": upper}},
        lambda: {"x": view(case)},
        lambda x: torch.where(inside(x.device), x, 0).contiguous(),
        read_fraction=inside("cpu").float().mean().item(),
        dedicated=triangles,
    )


def custom(case: Case) -> Problem:
    def define(function: Function, flops: float = 0, **shapes: tuple[int, ...]) -> Problem:
        program = {"op": case["program"], "source": Path(__file__).with_name("custom.kiln").read_text()}
        return Problem(program, lambda: {name: random(case, *size) for name, size in shapes.items()}, function, flops)

    shape = tuple(case["shape"])
    match case["program"], shape:
        case "softmax", _:
            return define(lambda x: x.softmax(-1), x=shape)
        case "add_rmsnorm", (_, d):
            return define(lambda x, r, g: F.rms_norm(x + r, (d,), g, 1e-6), x=shape, residual=shape, gain=(d,))
        case "column_sum", _:
            return define(lambda x: x.sum(0), x=shape)
        case "linear_gelu", (m, k, n):
            return define(lambda x, w, b: F.gelu(F.linear(x, w, b)), 2 * m * n * k, x=(m, k), w=(n, k), bias=(n,))
        case "pairwise_l1", (m, n, d):  # two adds a term, each at the cost of a multiply-add
            return define(lambda a, b: (a[:, None] - b).abs().sum(-1), 4 * m * n * d, a=(m, d), b=(n, d))
        case "blur5x5", (_, c, _, _):
            return define(lambda x, w: F.conv2d(x, w, padding=2, groups=c), x=shape, w=(c, 1, 5, 5))
        case "max_pool", _:
            return define(lambda x: F.max_pool2d(x, 3, 2, 1), x=shape)
    raise ValueError(f"unknown program in {case}")


def problem_of(case: Case, device: str) -> Problem:
    families = {family.__name__: family for family in (activation, mvn, deconv, wgrad, band, custom)}
    return families[case["family"]](case | {"device": device})


def spec_of(case: Case) -> Spec:
    """The case as a kiln spec, with the layouts that PyTorch has for its inputs and its result."""
    problem = problem_of(case, "meta")
    tensors: dict[str, Any] = {
        name: {"dtype": case["dtype"], "shape": x.shape, "strides": x.stride(), "offset": x.storage_offset()}
        for name, x in problem.make_inputs().items()
    }
    if case.get("layout") == "nhwc":
        tensors[problem.output] = {"order": CHANNELS_LAST}
    return problem.program | {"tensors": tensors, "precision": "tf32" if case.get("tf32") else "exact"}
