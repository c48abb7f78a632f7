"""ONNX's published test vectors, which the onnx package generates, through the library's operations."""

import importlib
import warnings
from functools import cache

import numpy as np
import pytest
from onnx.backend.test.case import node as vectors
from onnx.helper import get_attribute_value

import kiln


def conv_transpose(x, w, bias=None, *, group=1, auto_pad=b"NOTSET", **attributes):
    rank = x.ndim - 2
    stride, dilation = (np.array(attributes.get(key, [1] * rank)) for key in ("strides", "dilations"))
    out_pad = np.array(attributes.get("output_padding", [0] * rank))
    pad, pad_end = np.reshape(attributes.get("pads", [0] * 2 * rank), (2, rank))
    wanted = attributes.get("output_shape", x.shape[2:] * stride if auto_pad.startswith(b"SAME") else None)
    if wanted is not None:
        excess = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1 + out_pad - wanted
        cut = np.maximum(excess, 0)
        pad = cut // 2 if auto_pad == b"SAME_UPPER" else cut - cut // 2
        pad_end, out_pad = cut - pad, out_pad + cut - excess
    geometry = dict(stride=stride, pad=pad, pad_end=pad_end, dilation=dilation, out_pad=out_pad)
    return kiln.ops.deconv(x, w, bias, groups=group, **geometry)


def mean_variance_normalization(x, *, axes=None, epsilon=1e-9):
    if axes is None:
        return kiln.ops.mvn(x, across_batch=True, eps=epsilon)
    last = range(-len(axes), 0)
    rows = np.moveaxis(x, axes, last)
    y = kiln.ops.mvn(rows.reshape(1, -1, *rows.shape[-len(axes) :]), eps=epsilon)
    return np.moveaxis(y.reshape(rows.shape), last, axes)


def trilu(x, k=0, *, upper=1):
    """A band always holds the main diagonal, so a triangle that lacks it is what the opposite band leaves."""
    kept, other, reach = ("lower", "upper", -int(k)) if upper else ("upper", "lower", int(k))
    if reach >= 0:
        return kiln.ops.matrix_band(x, **{kept: reach})
    return x - kiln.ops.matrix_band(x, **{other: -reach - 1})


# For each operator: the module of onnx that defines its vectors, and the operator in terms of kiln's.
OPERATORS = {
    "ConvTranspose": ("convtranspose", conv_transpose),
    "MeanVarianceNormalization": ("meanvariancenormalization", mean_variance_normalization),
    "Trilu": ("trilu", trilu),
}


@cache
def published():
    """Importing a module records its vectors. `collect_testcases` would import all, which takes many seconds."""
    with warnings.catch_warnings(action="ignore"):
        for module, _ in OPERATORS.values():
            importlib.import_module(f"{vectors.__name__}.{module}")
    single = [case for case in vectors._NodeTestCases if len(case.model.graph.node) == 1]
    return {case.name: case for case in single if case.model.graph.node[0].op_type in OPERATORS}


def test_every_operator_has_vectors():
    assert {case.model.graph.node[0].op_type for case in published().values()} == set(OPERATORS)


@pytest.mark.parametrize("name", published())
def test_vector(name):
    case = published()[name]
    (node,) = case.model.graph.node
    attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    for inputs, (expected,) in case.data_sets:
        result = OPERATORS[node.op_type][1](*inputs, **attributes)
        np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol, strict=True)
