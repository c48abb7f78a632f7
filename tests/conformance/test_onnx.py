"""ONNX's published node vectors, which the onnx package generates, for every operator in onnx_operators.py."""

import importlib
import pkgutil
import warnings
from functools import cache

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as vectors
from onnx.helper import get_attribute_value

from conformance.onnx_operators import OPERATORS


@cache
def published():
    """Importing a module records its vectors. `collect_testcases` would import all, which takes many seconds."""
    wanted = {name.lower() for name in OPERATORS}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(vectors.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{vectors.__name__}.{module.name}")
    # An "expanded" vector is another one again, with the operator's definition in its place.
    single = [
        case for case in vectors._NodeTestCases if len(case.model.graph.node) == 1 and "_expanded" not in case.name
    ]
    return {case.name: case for case in single if case.model.graph.node[0].op_type in OPERATORS}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def test_every_operator_has_vectors():
    assert {case.model.graph.node[0].op_type for case in published().values()} == set(OPERATORS)


@pytest.mark.parametrize("name", published())
def test_vector(name):
    case = published()[name]
    (node,) = case.model.graph.node
    attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    attributes = {key: value.decode() if isinstance(value, bytes) else value for key, value in attributes.items()}
    if len(node.output) > 1:
        attributes["outputs"] = len(node.output)
    for inputs, outputs in case.data_sets:
        given = [as_array(value) for value in inputs]
        if any(array.dtype.name == "bfloat16" for array in given):
            pytest.skip("NumPy cannot lend a bfloat16 array")
        results = OPERATORS[node.op_type](*(given.pop(0) if name else None for name in node.input), **attributes)
        for result, expected in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
            np.testing.assert_allclose(result, as_array(expected), rtol=case.rtol, atol=case.atol, strict=True)
