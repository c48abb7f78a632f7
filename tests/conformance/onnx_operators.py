"""ONNX's operators in kiln. NumPy only rearranges axes and works out shapes; kiln computes every value."""

import math
import string

import numpy as np

import kiln

OPERATORS = {}


def operator(*names):
    def register(function):
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def pointwise(formula, *arrays):
    """A formula in a, b, c..., whose types are A, B, C..., with NumPy's broadcasting."""
    names = string.ascii_lowercase[: len(arrays)]
    tensors = ", ".join(f"{name}: {name.upper()}[S...]" for name in names)
    elements = ", ".join(f"{name}[s...]" for name in names)
    source = f"""fn formula({", ".join(names)}) = {formula}
        def pointwise({tensors}) -> (y: A[S...]) {{ y[s...] = formula({elements}) }}"""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return kiln.define(source)(*(np.broadcast_to(array, shape) for array in arrays))


SAME_NAMES = """Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish Relu Round Sigmoid Sin Sinh Softplus
    Softsign Sqrt Tan Tanh"""
# Each is a formula, with the defaults of the attributes that are substituted in it.
FORMULAS = {
    **{name: f"{name.lower()}(a)" for name in SAME_NAMES.split()},
    "Neg": "-a",
    "Reciprocal": "1 / a",
    "Sign": "(a > 0) - (a < 0)",
    "Asinh": "log(a + sqrt(a * a + 1))",
    "Acosh": "log(a + sqrt(a * a - 1))",
    "Atanh": "(log1p(a) - log1p(-a)) / 2",
    "HardSwish": "hard_swish(a)",
    "PRelu": "leaky_relu(a, b)",
    "LeakyRelu": ("leaky_relu(a, {alpha})", dict(alpha=0.01)),
    "Elu": ("elu(a, {alpha})", dict(alpha=1)),
    "Selu": ("{gamma} * elu(a, {alpha})", dict(alpha=1.6732632, gamma=1.050701)),
    "Celu": ("{alpha} * elu(a / {alpha})", dict(alpha=1)),
    "HardSigmoid": ("clamp(linear(a, {alpha}, {beta}), 0, 1)", dict(alpha=0.2, beta=0.5)),
    "ThresholdedRelu": ("if a > {alpha} then a else 0", dict(alpha=1)),
    "Swish": ("silu({alpha} * a) / {alpha}", dict(alpha=1)),
    "Shrink": ("if a < -{lambd} then a + {bias} else if a > {lambd} then a - {bias} else 0", dict(lambd=0.5, bias=0)),
}


def from_formula(formula, defaults=None):
    return lambda *arrays, **attributes: pointwise(formula.format(**(defaults or {}) | attributes), *arrays)


OPERATORS.update({n: from_formula(*f) if isinstance(f, tuple) else from_formula(f) for n, f in FORMULAS.items()})


@operator("Gelu")
def gelu(x, approximate="none"):
    return kiln.ops.activation(x, act="gelu_tanh" if approximate == "tanh" else "gelu")


@operator("Clip")
def clip(x, low=None, high=None):
    x = x if low is None else pointwise("max(a, b)", x, low)
    return pointwise("a", x) if high is None else pointwise("min(a, b)", x, high)


def on_axis(operation, x, axis):
    """Applies an operation of the last axis to another."""
    return np.moveaxis(operation(np.moveaxis(x, axis, -1)), -1, axis)


def along(body, x, axis):
    source = f"def along(x: T[B..., D]) -> (y: T[B..., D]) {{ y[b..., d] = {body} }}"
    return on_axis(kiln.define(source), x, axis)


OPERATORS["Softmax"] = lambda x, axis=-1: on_axis(kiln.ops.softmax, x, axis)
OPERATORS["LogSoftmax"] = lambda x, axis=-1: on_axis(kiln.ops.log_softmax, x, axis)
OPERATORS["Hardmax"] = lambda x, axis=-1: along("d == argmax(j: x[b..., j])", x, axis)


def running(reducer):
    def scan(x, axis, exclusive=0, reverse=0):
        order = (">" if reverse else "<") + ("" if exclusive else "=")
        return along(f"{reducer}(j where j {order} d: x[b..., j])", x, axis.item())

    return scan


OPERATORS.update(CumSum=running("sum"), CumProd=running("prod"))


def reduction(body, result="T"):
    """`body` reduces `x[k..., r...]` over `r...`."""
    source = f"def f(x: T[K..., R...]; sizes) -> (y: {result}[K...]) {{ require R == sizes  y[k...] = {body} }}"

    def reduce(x, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = [] if axes is None else [int(axis) % x.ndim for axis in axes]
        axes = axes if axes or noop_with_empty_axes else list(range(x.ndim))
        y = kiln.define(source)(np.moveaxis(x, axes, range(-len(axes), 0)), sizes=[x.shape[axis] for axis in axes])
        return np.expand_dims(y, axes) if keepdims else y

    return reduce


REDUCTIONS = {
    "Sum": "sum(r...: {x})",
    "Mean": "mean(r...: {x})",
    "Max": "max(r...: {x})",
    "Min": "min(r...: {x})",
    "Prod": "prod(r...: {x})",
    "L1": "sum(r...: abs({x}))",
    "L2": "sqrt(sum(r...: {x} ** 2))",
    "SumSquare": "sum(r...: {x} ** 2)",
    "LogSum": "log(sum(r...: {x}))",
    "LogSumExp": "log(sum(r...: exp({x})))",
}
OPERATORS.update({f"Reduce{name}": reduction(body.format(x="x[k..., r...]")) for name, body in REDUCTIONS.items()})
OPERATORS["GlobalAveragePool"] = lambda x: kiln.ops.avg_pool(x, filter=x.shape[2:])
OPERATORS["GlobalMaxPool"] = lambda x: kiln.ops.max_pool(x, filter=x.shape[2:])


def position_of(reducer):
    def find(x, axis=0, keepdims=1, select_last_index=0):
        first, last = f"{reducer}(j: x[k..., j])", f"R[0] - 1 - {reducer}(j < R[0]: x[k..., R[0] - 1 - j])"
        return reduction(last if select_last_index else first, "i64")(x, [axis], keepdims)

    return find


OPERATORS.update(ArgMax=position_of("argmax"), ArgMin=position_of("argmin"))


def window(x, kernel_shape, auto_pad="NOTSET", strides=1, dilations=1, pads=None):
    """kiln's parameters for a sliding window."""
    pad, pad_end = np.reshape(pads or [0] * 2 * len(kernel_shape), (2, -1))
    if auto_pad.startswith("SAME"):
        size = np.array(x.shape[2:])
        total = np.maximum((-(-size // strides) - 1) * strides + (np.array(kernel_shape) - 1) * dilations + 1 - size, 0)
        pad = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        pad_end = total - pad
    return dict(stride=strides, dilation=dilations, pad=pad, pad_end=pad_end)


@operator("Conv")
def conv(x, w, bias=None, group=1, kernel_shape=None, **geometry):
    return kiln.ops.conv(x, w, bias, groups=group, **window(x, w.shape[2:], **geometry))


@operator("ConvTranspose")
def conv_transpose(x, w, bias=None, group=1, auto_pad="NOTSET", strides=1, dilations=1, output_padding=0, **rest):
    pad, pad_end = np.reshape(rest.get("pads", [0] * 2 * (x.ndim - 2)), (2, -1))
    size = np.array(x.shape[2:])
    wanted = rest.get("output_shape", size * strides if auto_pad.startswith("SAME") else None)
    if wanted is not None:
        excess = (size - 1) * strides + (np.array(w.shape[2:]) - 1) * dilations + 1 + output_padding - wanted
        cut = np.maximum(excess, 0)
        pad = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
        pad_end, output_padding = cut - pad, output_padding + cut - excess
    geometry = dict(stride=strides, dilation=dilations, pad=pad, pad_end=pad_end, out_pad=output_padding)
    return kiln.ops.deconv(x, w, bias, groups=group, **geometry)


def pool(body, x, kernel_shape, ceil_mode=0, result="T", **geometry):
    """`body` has TAPS for the indices of a window."""
    body = body.replace("TAPS", "h..., r... < filter where h == o * stride + r * dilation - pad")
    source = f"""def pool(x: T[N, C, H...]; filter, stride, dilation, pad, pad_end, ceil_mode)
        -> (y: {result}[N, C, _windows(H, filter, stride, pad, pad_end, dilation, ceil_mode)...]) {{
        y[n, c, o...] = {body} }}"""
    return kiln.define(source)(x, filter=kernel_shape, ceil_mode=bool(ceil_mode), **window(x, kernel_shape, **geometry))


@operator("MaxPool")
def max_pool(x, kernel_shape, ceil_mode=0, storage_order=0, outputs=1, **geometry):
    y = kiln.ops.max_pool(x, filter=kernel_shape, ceil_mode=bool(ceil_mode), **window(x, kernel_shape, **geometry))
    if outputs == 1:
        return y
    steps = [math.prod(x.shape[2:d] if storage_order else x.shape[d + 1 :]) for d in range(2, x.ndim)]
    is_best = "x[n, c, h...] == max(TAPS: x[n, c, h...])"
    body = f"(n * C + c) * prod(H) + min(TAPS and {is_best}: sum(h * {steps}))"
    return y, pool(body, x, kernel_shape, ceil_mode, "i64", **geometry)


@operator("AveragePool")
def average_pool(x, kernel_shape, ceil_mode=0, count_include_pad=0, **geometry):
    params = window(x, kernel_shape, **geometry)
    if np.all(np.equal(params.pop("dilation"), 1)):
        flags = dict(ceil_mode=bool(ceil_mode), count_include_pad=bool(count_include_pad))
        return kiln.ops.avg_pool(x, filter=kernel_shape, **flags, **params)
    body = "sum(TAPS: x[n, c, h...]) / prod(filter)" if count_include_pad else "mean(TAPS: x[n, c, h...])"
    return pool(body, x, kernel_shape, ceil_mode, **geometry)


@operator("LpPool")
def lp_pool(x, p=2, **geometry):
    return pool(f"sum(TAPS: abs(x[n, c, h...]) ** {p}) ** (1 / {p})", x, **geometry)


def as_rows(x, axis):
    return x.reshape(*x.shape[:axis], -1)


@operator("LayerNormalization")
def layer_norm(x, scale, shift, axis=-1, epsilon=1e-5, outputs=3):
    y = kiln.ops.layer_norm(as_rows(x, axis), scale.ravel(), shift.ravel(), eps=epsilon).reshape(x.shape)
    axes = range(axis % x.ndim, x.ndim)
    moments = ("mean(r...: x[k..., r...])", f"rsqrt(var(r...: x[k..., r...]) + {epsilon})")
    return y, *(reduction(moment)(x, axes) for moment in moments)


@operator("RMSNormalization")
def rms_norm(x, scale, axis=-1, epsilon=1e-5):
    return kiln.ops.rms_norm(as_rows(x, axis), scale.ravel(), eps=epsilon).reshape(x.shape)


@operator("GroupNormalization")
def group_norm(x, scale, shift, num_groups, epsilon=1e-5):
    return kiln.ops.group_norm(x, scale, shift, groups=num_groups, eps=epsilon)


@operator("InstanceNormalization")
def instance_norm(x, scale, shift, epsilon=1e-5):
    return kiln.ops.instance_norm(x, scale, shift, eps=epsilon)


@operator("BatchNormalization")
def batch_norm(x, scale, shift, mean, var, epsilon=1e-5, momentum=0.9, training_mode=0, outputs=1):
    y = kiln.ops.batch_norm(x, mean, var, scale, shift, eps=epsilon, training=bool(training_mode))
    if not training_mode:
        return y
    moments = (reduction(f"{name}(r...: x[k..., r...])")(x, [0, *range(2, x.ndim)], 0) for name in ("mean", "var"))
    blend = f"a * {momentum} + b * (1 - {momentum})"
    return y, *(pointwise(blend, old, new) for old, new in zip((mean, var), moments, strict=True))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x, axes=(0, 2, 3), epsilon=1e-9):
    last = range(-len(axes), 0)
    rows = np.moveaxis(x, axes, last)
    y = kiln.ops.mvn(rows.reshape(1, -1, *rows.shape[-len(axes) :]), eps=epsilon)
    return np.moveaxis(y.reshape(rows.shape), last, axes)


@operator("LpNormalization")
def lp_normalization(x, axis=-1, p=2):
    norm = f"sum(j: abs(x[b..., j]) ** {p}) ** (1 / {p})"
    return along(f"if {norm} == 0 then 0 else x[b..., d] / {norm}", x, axis)


@operator("LRN")
def local_response(x, size, alpha=1e-4, beta=0.75, bias=1.0):
    squares = f"sum(j, r < {size} where j == d + r - {(size - 1) // 2}: x[b..., j] ** 2)"
    return along(f"x[b..., d] / ({bias} + {alpha} / {size} * {squares}) ** {beta}", x, 1)


@operator("MatMul")
def matmul(a, b):
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    y = kiln.ops.matmul(left.reshape((1,) * (right.ndim - left.ndim) + left.shape), right)
    return y.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


@operator("Gemm")
def gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    source = """def gemm(a: T[M..., K], b: T[K, N], c: T[M..., N] = 0; alpha, beta) -> (y: T[M..., N]) {
        y[m..., n] = alpha * sum(k: a[m..., k] * b[k, n]) + beta * c[m..., n] }"""
    a, b = a.swapaxes(-1, -2) if transA else a, b.T if transB else b
    c = None if c is None else np.broadcast_to(c, (*a.shape[:-1], b.shape[1]))
    return kiln.define(source)(a, b, c, alpha=alpha, beta=beta)


@operator("Einsum")
def einsum(*arrays, equation):
    left, arrow, right = equation.replace(" ", "").replace("...", "_").partition("->")
    terms = left.split(",")
    kept = right if arrow else "".join(sorted(c for c in set(left) - {","} if left.count(c) == 1))

    def listed(letters, prefix=""):
        return ", ".join(prefix + ("batch..." if c == "_" else c) for c in letters)

    tensors = ", ".join(f"x{n}: T[{listed(term, 'size_')}]" for n, term in enumerate(terms))
    product = " * ".join(f"x{n}[{listed(term)}]" for n, term in enumerate(terms))
    body = f"y[{listed(kept)}] = sum({listed(sorted(set(''.join(terms)) - set(kept)))}: {product})"
    return kiln.define(f"def einsum({tensors}) -> (y: T[{listed(kept, 'size_')}]) {{ {body} }}")(*arrays)


@operator("Trilu")
def trilu(x, k=0, upper=1):
    return (kiln.ops.triu if upper else kiln.ops.tril)(x, diagonal=int(k))


@operator("Gather")
def gather(x, ids, axis=0):
    source = """def gather(x: T[A..., V, B...], ids: I[J...]; before) -> (y: T[A..., J..., B...]) {
        require A == before
        y[a... < A, j..., b...] = x[a..., ids[j...] % V, b...] }"""
    return kiln.define(source)(x, ids, before=x.shape[:axis])


@operator("GatherElements")
def gather_elements(x, ids, axis=0):
    source = "def f(x: T[B..., V], ids: I[A..., J]) -> (y: T[A..., J]) { y[a..., j] = x[a..., ids[a..., j] % V] }"
    return on_axis(lambda rows: kiln.define(source)(rows, np.moveaxis(ids, axis, -1)), x, axis)


@operator("Pad")
def pad(x, pads, value=None, axes=None, mode="constant"):
    counts = np.zeros((2, x.ndim), int)
    counts[:, slice(None) if axes is None else axes] = pads.reshape(2, -1)
    if mode != "constant" and counts.min() < 0:  # ONNX crops first, and mirrors or repeats what is left.
        x = kiln.ops.pad(x, pad=np.minimum(counts[0], 0), pad_end=np.minimum(counts[1], 0))
        counts = np.maximum(counts, 0)
    before, after = counts
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return kiln.ops.pad(x, pad=before, pad_end=after, mode=mode, value=0 if value is None else value.item())


RESAMPLE = """
fn cubic(d, a) = if d <= 1 then ((a + 2) * d - (a + 3)) * d * d + 1
                 else if d < 2 then a * (((d - 5) * d + 8) * d - 4) else 0

def resample(x: T[B..., H]; size, source, kernel, reach, exclude, crops, outside) -> (y: T[B..., size]) {
  at[o < size] = source(f64(o))
  tap[o, t < 2 * reach] = i64(floor(at[o])) + 1 - reach + t
  weight[o, t] = if exclude and not 0 <= tap[o, t] < H then 0 else kernel(tap[o, t] - at[o])
  y[b..., o] = if crops and not 0 <= at[o] <= H - 1 then outside
               else sum(t: weight[o, t] * x[b..., clamp(tap[o, t], 0, H - 1)]) / sum(t: weight[o, t])
}"""
SOURCES = {
    "half_pixel": "(o + 0.5) / {scale} - 0.5",
    "pytorch_half_pixel": "if {size} > 1 then (o + 0.5) / {scale} - 0.5 else 0",
    "half_pixel_symmetric": "{old} / 2 * (1 - {size} / ({scale} * {old})) + (o + 0.5) / {scale} - 0.5",
    "align_corners": "o * ({old} - 1) / max({size} - 1, 1)",
    "asymmetric": "o / {scale}",
    "tf_crop_and_resize": "({start} + o * ({end} - {start}) / max({size} - 1, 1)) * ({old} - 1)",
}
KERNELS = {
    "round_prefer_floor": "-0.5 <= d < 0.5",
    "round_prefer_ceil": "-0.5 < d <= 0.5",
    "floor": "-1 < d <= 0",
    "ceil": "0 <= d < 1",
    "linear": "max(1 - abs(d) * {stretch}, 0)",
    "cubic": "cubic(abs(d) * {stretch}, {cubic_coeff_a})",
}
RESIZE_DEFAULTS = dict(
    mode="nearest",
    nearest_mode="round_prefer_floor",
    coordinate_transformation_mode="half_pixel",
    keep_aspect_ratio_policy="stretch",
    cubic_coeff_a=-0.75,
    antialias=0,
    exclude_outside=0,
    extrapolation_value=0.0,
)


@operator("Resize")
def resize(x, roi=None, scales=None, sizes=None, axes=None, **attributes):
    given = RESIZE_DEFAULTS | attributes
    axes = axes or range(x.ndim)
    old = np.take(x.shape, axes)
    scales = sizes / old if scales is None else scales.astype(float)
    if given["keep_aspect_ratio_policy"] != "stretch":
        scales[:] = scales.min() if given["keep_aspect_ratio_policy"] == "not_larger" else scales.max()
        sizes = (scales * old + 0.5).astype(int)
    sizes = (scales * old).astype(int) if sizes is None else sizes
    starts, ends = np.reshape([0] * len(axes) + [1] * len(axes) if roi is None else roi, (2, -1))
    transformation = given["coordinate_transformation_mode"]
    kernel = KERNELS[given["nearest_mode"] if given["mode"] == "nearest" else given["mode"]]
    for axis, size, scale, start, end in zip(axes, sizes, scales, starts, ends, strict=True):
        if size == x.shape[axis] and (scale, start, end) == (1, 0, 1):
            continue
        stretch = min(scale, 1) if given["antialias"] else 1
        place = SOURCES[transformation].format(old=x.shape[axis], size=size, scale=scale, start=start, end=end)
        rows = kiln.define(RESAMPLE)(
            np.moveaxis(x, axis, -1),
            size=int(size),
            source=f"o => {place}",
            kernel=f"d => {kernel.format(stretch=stretch, **given)}",
            reach=math.ceil(2 / stretch),
            exclude=bool(given["exclude_outside"]),
            crops=transformation == "tf_crop_and_resize",
            outside=given["extrapolation_value"],
        )
        x = np.moveaxis(rows, -1, axis)
    return x


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(x, target, weight=None, reduction="mean", ignore_index=-(2**62)):
    total = "sum(n, s...: each[n, s...])"
    shape, left, value = {
        "none": ("N, S...", "n, s...", "each[n, s...]"),
        "sum": ("", "", total),
        "mean": ("", "", f"{total} / sum(n, s...: share[n, s...])"),
    }[reduction]
    source = f"""def nll(x: T[N, C, S...], target: I[N, S...], weight: T[C] = 1; ignore) -> (loss: T[{shape}]) {{
        share[n, s...] = if target[n, s...] == ignore then 0 else weight[target[n, s...] % C]
        each[n, s...] = -share[n, s...] * x[n, target[n, s...] % C, s...]
        loss[{left}] = {value} }}"""
    return kiln.define(source)(x, target, weight, ignore=ignore_index)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(x, target, weight=None, outputs=1, **attributes):
    logarithms = on_axis(kiln.ops.log_softmax, x, 1)
    if weight is None and attributes.get("reduction") != "none":
        ignored, average = attributes.get("ignore_index", -100), attributes.get("reduction") != "sum"
        loss = kiln.ops.cross_entropy(x, target, ignore_index=ignored, average=average)
    else:
        loss = negative_log_likelihood(logarithms, target, weight, **attributes)
    return loss if outputs == 1 else (loss, logarithms)
