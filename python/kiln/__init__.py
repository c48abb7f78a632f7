"""kiln compiles tensor expressions to OpenCL C, PTX or host code, and runs them on NumPy's and PyTorch's arrays.

>>> y = kiln.ops.deconv(x, w, bias, stride=2, pad=1, act="relu")
>>> square = kiln.define("def square(x: T[N]) -> (y: T[N]) { y[i] = x[i] * x[i] }")
>>> square(x, out=y)
"""

from kiln import ops
from kiln._core import Error, UserError, devices, version
from kiln._kernel import Kernel, candidates, compile
from kiln._operation import Operation, define
from kiln._tuning import Trial, Tuning, tune

__all__ = [
    "Error",
    "Kernel",
    "Operation",
    "Trial",
    "Tuning",
    "UserError",
    "candidates",
    "compile",
    "define",
    "devices",
    "ops",
    "tune",
]
__version__ = version()
