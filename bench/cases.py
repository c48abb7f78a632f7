"""A row of a workloads file, and the problem that it stands for."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Case = dict[str, Any]
Spec = dict[str, Any]
Function = Callable[..., Any]  # gives a tensor, or several

WORKLOADS = Path(__file__).with_name("workloads.json")
DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "u8": torch.uint8,
    "i64": torch.int64,
}


@dataclass
class Problem:
    program: Spec  # the spec, but for its tensors
    make_inputs: Callable[[], dict[str, Tensor]]  # by kiln's names, in the order that `function` takes them
    function: Function
    flops: float = 0  # multiply-adds count twice; 0 where memory is the limit
    scalar: bool = False  # tensor cores cannot do those flops
    read_fraction: float = 1  # share of the inputs that the result depends on
    dedicated: Function | None = None  # PyTorch's own kernel for the job, where `function` does not reach it
    output: str = "y"  # the one that is laid out as the inputs are
    saved: Function = lambda *_: ()  # of the inputs: what a forward pass leaves, which the peers are given after them
    exact: Function | None = None  # gives the reference, where `function` rounds too much in f64 to be one

    def peer_inputs(self, inputs: list[Tensor]) -> list[Tensor]:
        return [*inputs, *self.saved(*inputs)]


def for_cpu(case: Case) -> Case:
    """An eighth of the first dimension, and f32 in place of the 16-bit types."""
    first = max(1, case["shape"][0] // 8)
    small = case | {"shape": [first, *case["shape"][1:]], "tf32": False}
    if "slice" in case:
        small["slice"] = [[0, first, 1], *case["slice"][1:]]
    return small if case["dtype"] == "f64" else small | {"dtype": "f32"}


def cases_of(device: str, file: Path = WORKLOADS) -> list[Case]:
    return [for_cpu(case) if device == "cpu" else case for case in json.loads(file.read_bytes())]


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


def widened(x: Tensor) -> Tensor:
    """In the type that kiln computes it in."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
