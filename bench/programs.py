"""The programs of custom.kiln and models.kiln, each as a PyTorch user would write it."""

from collections.abc import Callable
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cases import DTYPES, Case, Function, Problem, random, widened

Input = tuple[int, ...] | Callable[[], Tensor]  # the shape of normal noise, or what makes any other


def written_in(file: str, case: Case, function: Function, inputs: dict[str, Input], **fields: Any) -> Problem:
    def make_inputs() -> dict[str, Tensor]:
        return {name: made() if callable(made) else random(case, *made) for name, made in inputs.items()}

    program = {"op": case["program"], "source": Path(__file__).with_name(file).read_text()}
    return Problem(program, make_inputs, function, **fields)


def integers(case: Case, dtype: str, end: int, *shape: int) -> Input:
    return lambda: torch.randint(end, shape, dtype=DTYPES[dtype], device=case["device"])


def positive(case: Case, scale: float, *shape: int) -> Input:
    return lambda: random(case, *shape).abs() * scale


def custom(case: Case) -> Problem:
    def define(function: Function, inputs: dict[str, Input], **fields: Any) -> Problem:
        return written_in("custom.kiln", case, function, inputs, **fields)

    shape = tuple(case["shape"])
    match case["program"], shape:
        case "softmax", _:
            return define(lambda x: x.softmax(-1), {"x": shape})
        case "add_rmsnorm", (_, d):
            return define(
                lambda x, r, g: F.rms_norm(x + r, (d,), g, 1e-6), {"x": shape, "residual": shape, "gain": (d,)}
            )
        case "column_sum", _:
            return define(lambda x: x.sum(0), {"x": shape})
        case "linear_gelu", (m, k, n):
            inputs: dict[str, Input] = {"x": (m, k), "w": (n, k), "bias": (n,)}
            return define(lambda x, w, b: F.gelu(F.linear(x, w, b)), inputs, flops=2 * m * n * k)
        case "pairwise_l1", (m, n, d):  # two adds a term, each at the cost of a multiply-add
            inputs = {"a": (m, d), "b": (n, d)}
            return define(lambda a, b: (a[:, None] - b).abs().sum(-1), inputs, flops=4 * m * n * d, scalar=True)
        case "blur5x5", (_, c, _, _):
            return define(lambda x, w: F.conv2d(x, w, padding=2, groups=c), {"x": shape, "w": (c, 1, 5, 5)})
        case "max_pool", _:
            return define(lambda x: F.max_pool2d(x, 3, 2, 1), {"x": shape})
    raise ValueError(f"unknown program in {case}")


def rotate_queries(qkv: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    even, odd = torch.unflatten(qkv[:, :, 0].transpose(1, 2), -1, (-1, 2)).unbind(-1)
    return torch.stack([even * cosine - odd * sine, odd * cosine + even * sine], -1).flatten(-2).contiguous()


def causal_softmax(scores: Tensor) -> Tensor:
    places = torch.arange(scores.shape[-1], device=scores.device)
    return (0.125 * scores).masked_fill(places > places[:, None], -torch.inf).softmax(-1)


def adamw(weight: Tensor, slope: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    first, second = 0.9 * first + 0.1 * slope, 0.999 * second + 0.001 * slope * slope
    return 0.99999 * weight - 0.001 * first / (second.sqrt() + 1e-8), first, second


def bert_embeddings(ids: Tensor, words: Tensor, places: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(F.embedding(ids, words) + places, scale.shape, scale, shift)


def int4_linear(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    steps = torch.stack([packed & 15, packed >> 4], -1).to(x.dtype) - 8
    return F.linear(x, (steps.view(*scales.shape, -1) * scales[..., None]).flatten(1))


def decode_attention(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query[:, :, None], keys, values)[:, :, 0]


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    cell = gates[:, 1].sigmoid() * cell + gates[:, 0].sigmoid() * gates[:, 2].tanh()
    return gates[:, 3].sigmoid() * cell.tanh(), cell


def box_overlaps(a: Tensor, b: Tensor) -> Tensor:
    def area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    common = area((torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])).clamp(min=0))
    return common / (area(a[:, 2:] - a[:, :2])[:, None] + area(b[:, 2:] - b[:, :2]) - common)


def shifted(x: Tensor, padded: Tensor, r: int, s: int) -> Tensor:
    """The part of a padded picture that is as large as x, from row r and column s."""
    return padded[..., r : r + x.shape[-2], s : s + x.shape[-1]]


def cost_volume(a: Tensor, b: Tensor) -> Tensor:
    moved = F.pad(b, (4,) * 4).unfold(2, b.shape[2], 1).unfold(3, b.shape[3], 1)
    return (a[:, :, None, None] * moved).mean(1)


def flow_warp(x: Tensor, flow: Tensor) -> Tensor:
    height, width = x.shape[-2:]
    across = (flow[:, 0] + torch.arange(width, device=x.device)) * (2 / (width - 1)) - 1
    down = (flow[:, 1] + torch.arange(height, device=x.device)[:, None]) * (2 / (height - 1)) - 1
    return F.grid_sample(x, torch.stack([across, down], -1), padding_mode="border", align_corners=True)


def nv12_to_planes(luma: Tensor, chroma: Tensor, matrix: Tensor) -> Any:
    u, v = chroma.repeat_interleave(2, 0).repeat_interleave(2, 1).unbind(-1)
    from_luma, from_u, from_v, offset = widened(matrix).T[..., None, None]
    return ((from_luma * luma + from_u * u + from_v * v + offset).clamp(0, 255) / 255).to(matrix.dtype)


def histogram(x: Tensor) -> Tensor:
    counts = torch.zeros(256, dtype=torch.int32, device=x.device)
    return counts.index_add_(0, x.int(), counts.new_ones(1).expand_as(x))


def unsharp_mask(x: Tensor, bell: Tensor) -> Tensor:
    padded = F.pad(x, (4,) * 4, mode="replicate")
    rows: Any = sum(bell[s] * padded[..., s : s + x.shape[2]] for s in range(9))
    return 2 * x - sum(bell[r] * shifted(x, rows, r, 0) for r in range(9))


def separable_convolutions(x: Tensor, bell: Tensor) -> Tensor:
    rows = F.conv2d(F.pad(x, (4,) * 4, mode="replicate")[:, None], bell.view(1, 1, 1, 9))
    return 2 * x - F.conv2d(rows, bell.view(1, 1, 9, 1))[:, 0]


def bilateral_filter(x: Tensor) -> Tensor:
    padded, total, weights = F.pad(x, (2,) * 4, mode="replicate"), torch.zeros_like(x), torch.zeros_like(x)
    for r, s in product(range(5), repeat=2):
        near = shifted(x, padded, r, s)
        weight = torch.exp(-((r - 2) ** 2 + (s - 2) ** 2) / 8 - (near - x) ** 2 / 2)
        total, weights = total + weight * near, weights + weight
    return total / weights


def model(case: Case) -> Problem:
    def define(function: Function, inputs: dict[str, Input], **fields: Any) -> Problem:
        return written_in("models.kiln", case, function, inputs, **fields)

    def boxes(count: int) -> Input:
        return lambda: random(case, count, 2, 2).abs().cumsum(1).flatten(1)

    shape, aten = tuple(case["shape"]), torch.ops.aten
    inputs: dict[str, Input]
    match case["program"], shape:
        case "swiglu", (n, d):
            return define(lambda x: F.silu(x[:, 0]) * x[:, 1], {"x": (n, 2, d)})
        case "rotate_queries", (b, s, h, d):
            inputs = {"qkv": (b, s, 3, h, d), "cosine": (s, d // 2), "sine": (s, d // 2)}
            return define(rotate_queries, inputs, read_fraction=1 / 3)
        case "causal_softmax", _:
            return define(causal_softmax, {"scores": shape}, read_fraction=0.5)
        case "token_losses", (n, v):
            inputs = {"logits": shape, "labels": integers(case, "i64", v, n)}
            return define(lambda x, labels: F.cross_entropy(x, labels, reduction="none"), inputs)
        case "adamw", _:
            return define(adamw, {"weight": shape, "slope": shape, "first": shape, "second": positive(case, 1, *shape)})
        case "bert_embeddings", (b, s, v, d):
            inputs = {"ids": integers(case, "i64", v, b, s), "words": (v, d), "places": (s, d)}
            return define(bert_embeddings, inputs | {"scale": (d,), "shift": (d,)}, read_fraction=min(1, b * s / v))
        case "embedding_gradient", (n, d):
            inputs = {"ids": integers(case, "i64", 30522, n), "dy": shape}
            return define(lambda ids, dy: aten.embedding_dense_backward(dy, ids, 30522, -1, False), inputs)
        case "int4_linear", (m, k, n):
            inputs = {"x": (m, k), "packed": integers(case, "u8", 256, n, k // 2)}
            return define(int4_linear, inputs | {"scales": positive(case, 0.01, n, k // 128)}, flops=2 * m * k * n)
        case "decode_attention", (b, h, _, d):
            return define(decode_attention, {"query": (b, h, d), "keys": shape, "values": shape})
        case "lstm_cell", (n, d):
            return define(lstm_cell, {"gates": (n, 4, d), "cell": shape})
        case "ray_weights", _:
            return define(
                lambda x: torch.exp(x - x.cumsum(-1)) * -torch.expm1(-x), {"density": positive(case, 0.02, *shape)}
            )
        case "pyramid_merge", (n, c, h, w):
            inputs = {"coarse": shape, "fine": (n, c, 2 * h, 2 * w)}
            return define(lambda coarse, fine: F.interpolate(coarse, scale_factor=2, mode="bilinear") + fine, inputs)
        case "box_overlaps", (m, n):
            return define(box_overlaps, {"a": boxes(m), "b": boxes(n)})
        case "nearest_distances", (b, m, n):  # seven operations a pair, each at the cost of a multiply-add
            inputs = {"a": (b, m, 3), "b": (b, n, 3)}
            return define(
                lambda p, q: (p[:, :, None] - q[:, None]).square().sum(-1).amin(-1),
                inputs,
                flops=14 * b * m * n,
                scalar=True,
            )
        case "cost_volume", _:
            return define(cost_volume, {"a": shape, "b": shape}, flops=2 * 81 * prod(shape), scalar=True)
        case "flow_warp", (n, _, h, w):
            return define(flow_warp, {"x": shape, "flow": (n, 2, h, w)})
        case "nv12_to_planes", (h, w):
            inputs = {"luma": integers(case, "u8", 256, h, w), "chroma": integers(case, "u8", 256, h // 2, w // 2, 2)}
            return define(nv12_to_planes, inputs | {"matrix": positive(case, 0.4, 3, 4)})
        case "histogram", _:
            own_kernel = (lambda x: torch.histc(x, 256, 0, 255)) if case["device"] == "cuda" else torch.bincount
            return define(histogram, {"x": integers(case, "u8", 256, *shape)}, dedicated=own_kernel)
        case "unsharp_mask", _:
            return define(unsharp_mask, {"x": shape, "bell": positive(case, 0.14, 9)}, dedicated=separable_convolutions)
        case "bilateral_filter", _:
            return define(bilateral_filter, {"x": shape})
    raise ValueError(f"unknown program in {case}")
