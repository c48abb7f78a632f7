"""Turns a row of a workloads file into inputs, a kiln spec, the same in PyTorch, and its least possible cost."""

from collections.abc import Iterator
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cases import DTYPES, Case, Function, Problem, Spec, random, view, widened
from programs import custom, model

CHANNELS_LAST = [0, 2, 3, 1]
EPS = 1e-5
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
        y = widened(x)
        if case["variance"]:
            var, mean = torch.var_mean(y, axes, correction=0, keepdim=True)
            y = (y - mean) / (var.sqrt() + EPS)
        else:
            y = y - y.mean(axes, keepdim=True)
        if affine:
            y = y * affine[0][:, None, None] + affine[1][:, None, None]
        return (y if slope == 1 else F.leaky_relu(y, slope)).to(x.dtype)

    def group_norm(x: Tensor, *affine: Tensor) -> Tensor:  # eps moves under the root
        scale, shift = affine or (None, None)
        y = F.group_norm(x, 1 if case["across_channels"] else x.shape[1], scale, shift, eps=EPS**2)
        return y if slope == 1 else F.leaky_relu_(y, slope)

    act = "identity" if slope == 1 else f"v => leaky_relu(v, {slope})"
    params = {"across_channels": case["across_channels"], "variance": case["variance"], "eps": EPS, "act": act}
    program = {"op": "mvn", "params": params}
    return Problem(program, make_inputs, function, dedicated=group_norm if case["variance"] else None)


def convolution(case: Case, op: str, weight: list[int], out: list[int], settings: dict[str, Any]) -> Problem:
    """conv or deconv, with a bias, a residual and an activation. `settings` are in the order that PyTorch takes."""
    n, _, *size = case["shape"]
    k = case["out_channels"]
    product: Function = getattr(F, f"{'conv' if op == 'conv' else 'conv_transpose'}{len(size)}d")
    products = prod(weight) * n * prod(out if op == "conv" else size)
    scale = (products / (n * k * prod(out))) ** -0.5

    def make_inputs() -> dict[str, Tensor]:
        inputs = {"x": view(case), "w": random(case, *weight) * scale}
        inputs |= {"bias": random(case, k)} if case["bias"] else {}
        return inputs | ({"add": random(case, n, k, *out)} if case["residual"] else {})

    def function(x: Tensor, w: Tensor, *rest: Tensor) -> Any:
        y = product(x, w, rest[0] if case["bias"] else None, *settings.values())
        return VALUE[case["fn"]](y + rest[-1] if case["residual"] else y)

    return Problem({"op": op, "params": settings | {"act": case["fn"]}}, make_inputs, function, 2 * products)


def dilation(case: Case) -> list[int]:
    return list(case.get("dilation", [1] * len(case["filter"])))


def windows(case: Case) -> Iterator[tuple[int, int, int, int]]:
    """For each axis of an image: its size, the stride, the padding, and how far the filter reaches."""
    reaches = [(f - 1) * d + 1 for f, d in zip(case["filter"], dilation(case), strict=True)]
    return zip(case["shape"][2:], case["stride"], case["pad"], reaches, strict=True)


def positions(case: Case) -> list[int]:
    """The places that a filter takes along each axis of an image."""
    return [(i + 2 * p - f) // s + 1 for i, s, p, f in windows(case)]


def conv(case: Case) -> Problem:
    weight = [case["out_channels"], case["shape"][1] // case["groups"], *case["filter"]]
    settings = {"stride": case["stride"], "pad": case["pad"], "dilation": dilation(case), "groups": case["groups"]}
    return convolution(case, "conv", weight, positions(case), settings)


def deconv(case: Case) -> Problem:
    out = [(i - 1) * s - 2 * p + f + extra for (i, s, p, f), extra in zip(windows(case), case["out_pad"], strict=True)]
    weight = [case["shape"][1], case["out_channels"] // case["groups"], *case["filter"]]
    settings = {key: case[key] for key in ("stride", "pad", "out_pad", "groups")} | {"dilation": dilation(case)}
    return convolution(case, "deconv", weight, out, settings)


def wgrad(case: Case) -> Problem:
    n, c, *_ = case["shape"]
    k, groups, out = case["out_channels"], case["groups"], positions(case)
    weight = random(case, k, c // groups, *case["filter"])  # gives the result its shape and layout

    def function(x: Tensor, dy: Tensor) -> Tensor:
        settings = case["stride"], case["pad"], dilation(case), False, [0] * len(out), groups, [False, True, False]
        gradients: list[Tensor] = torch.ops.aten.convolution_backward(dy, x, weight.to(x.dtype), None, *settings)
        return gradients[1]

    def exact(x: Tensor, dy: Tensor) -> Tensor:
        """Products of multiples of 2^-12 add up without rounding, and what they leave out is small."""
        coarse_x, coarse_dy = ((t * 2**12).round() / 2**12 for t in (x, dy))
        return function(coarse_x, coarse_dy) + (function(x - coarse_x, dy) + function(coarse_x, dy - coarse_dy))

    params = {key: case[key] for key in ("filter", "stride", "pad", "groups")} | {"dilation": dilation(case)}
    program = {"op": "conv_weight_grad", "params": params}
    flops = 2 * weight.numel() * n * prod(out)
    return Problem(
        program, lambda: {"x": view(case), "dy": random(case, n, k, *out)}, function, flops, output="dw", exact=exact
    )


def matmul(case: Case) -> Problem:
    """The shape is [batches..., m, k, n]. With `transposed`, b lies as a linear layer's weights do."""
    *batches, m, k, n = case["shape"]

    def make_inputs() -> dict[str, Tensor]:
        b = random(case, *batches, n, k).mT if case["transposed"] else random(case, *batches, k, n)
        return {"a": random(case, *batches, m, k), "b": b * k**-0.5} | (
            {"bias": random(case, n)} if case["bias"] else {}
        )

    def function(a: Tensor, b: Tensor, *bias: Tensor) -> Any:
        return VALUE[case["fn"]](torch.addmm(bias[0], a, b) if bias else a @ b)

    return Problem({"op": "matmul", "params": {"act": case["fn"]}}, make_inputs, function, 2 * prod(case["shape"]))


def pool(case: Case) -> Problem:
    window = {key: case[key] for key in ("filter", "stride", "pad")}
    function: Function = getattr(F, f"{case['op']}{len(case['filter'])}d")
    return Problem(
        {"op": case["op"], "params": window}, lambda: {"x": view(case)}, lambda x: function(x, *window.values())
    )


def norm(case: Case) -> Problem:
    def define(function: Function, size: int = 0, *affine: str, **params: Any) -> Problem:
        program = {"op": case["op"], "params": params}
        return Problem(program, lambda: {"x": view(case)} | {name: random(case, size) for name in affine}, function)

    c, d, groups = case["shape"][1], case["shape"][-1], case.get("groups", 1)
    match case["op"]:
        case "softmax":
            return define(lambda x: x.softmax(-1))
        case "log_softmax":
            return define(lambda x: x.log_softmax(-1))
        case "layer_norm":
            return define(lambda x, g, b: F.layer_norm(x, (d,), g, b), d, "scale", "shift")
        case "rms_norm":
            return define(lambda x, g: F.rms_norm(x, (d,), g, EPS), d, "scale", eps=EPS)
        case "group_norm":
            return define(lambda x, g, b: F.group_norm(x, groups, g, b), c, "scale", "shift", groups=groups)
        case "batch_norm":
            return define(lambda x, g, b: F.batch_norm(x, None, None, g, b, True), c, "scale", "shift", training=True)
    raise ValueError(f"unknown operation in {case}")


def backward(case: Case) -> Problem:
    """The gradients of all of a norm's inputs. The peers are given the statistics, which kiln computes again."""
    forward, aten = norm(case), torch.ops.aten
    n, c, *size = case["shape"]
    row = case["shape"][-1:]
    grouping = n, c, prod(size), case.get("groups", 1)

    def define(function: Function, saved: Function, dedicated: Function | None = None) -> Problem:
        program = forward.program | {"grad": list(norm(case | {"device": "meta"}).make_inputs())}
        return Problem(program, make_inputs, function, dedicated=dedicated, output="d_x", saved=saved)

    def make_inputs() -> dict[str, Tensor]:
        return forward.make_inputs() | {"d_y": view(case)}

    def rms_norm(x: Tensor, g: Tensor, dy: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        unit, scaled = x * gain, widened(dy) * g
        dx = (scaled - unit * (scaled * unit).mean(-1, keepdim=True)) * gain
        return dx.to(x.dtype), (dy * unit).flatten(0, -2).sum(0).to(g.dtype)

    def fused_rms_norm(x: Tensor, g: Tensor, dy: Tensor, gain: Tensor) -> Any:
        return aten._fused_rms_norm_backward(dy, x, row, gain, g, [True] * 2)

    match case["op"]:
        case "softmax":
            return define(
                lambda _, dy, y: aten._softmax_backward_data(dy, y, -1, y.dtype), lambda x, _: [x.softmax(-1)]
            )
        case "layer_norm":
            return define(
                lambda x, g, b, dy, *moments: aten.native_layer_norm_backward(dy, x, row, *moments, g, b, [True] * 3),
                lambda x, g, b, _: aten.native_layer_norm(x, row, g, b, EPS)[1:],
            )
        case "rms_norm":
            return define(
                rms_norm,
                lambda x, *_: [(widened(x).square().mean(-1, keepdim=True) + EPS).rsqrt()],
                fused_rms_norm if case["device"] == "cuda" else None,  # PyTorch has no such kernel for a CPU
            )
        case "group_norm":
            return define(
                lambda x, g, _, dy, *moments: aten.native_group_norm_backward(
                    dy, x, *moments, g, *grouping, [True] * 3
                ),
                lambda x, g, b, _: aten.native_group_norm(x, g, b, *grouping, EPS)[1:],
            )
    raise ValueError(f"unknown operation in {case}")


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


def problem_of(case: Case, device: str) -> Problem:
    families = (activation, mvn, conv, deconv, wgrad, matmul, pool, norm, backward, band, custom, model)
    return {family.__name__: family for family in families}[case["family"]](case | {"device": device})


def spec_of(case: Case) -> Spec:
    """The case as a kiln spec, with the layouts that PyTorch has for its inputs and its result."""
    problem = problem_of(case, "meta")
    names = {dtype: name for name, dtype in DTYPES.items()}
    tensors: dict[str, Any] = {
        name: {"dtype": names[x.dtype], "shape": x.shape, "strides": x.stride(), "offset": x.storage_offset()}
        for name, x in problem.make_inputs().items()
    }
    if case.get("layout") == "nhwc":
        tensors[problem.output] = {"order": CHANNELS_LAST}
    return problem.program | {"tensors": tensors, "precision": "tf32" if case.get("tf32") else "exact"}
