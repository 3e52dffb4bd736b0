"""Random graphs with the options that other converters use, in every number type."""

import operator

import numpy as np

from export.ir.graph import Graph, Op, Quantisation, Tensor, constant, integers
from export.ir.sizes import dimensions, smallest

_ACTIVATIONS = ["NONE", "NONE", "RELU", "RELU6"]


def random_values(rng, tensor, calls=3):
    shape = (calls, *tensor.shape)
    if tensor.dtype == "float32":
        return rng.normal(0, 2, shape).astype(np.float32)
    if tensor.dtype == "bool":
        return rng.random(shape) < 0.5
    limits = np.iinfo(tensor.dtype)
    return rng.integers(max(limits.min, -(2**15)), min(limits.max, 2**15) + 1, shape).astype(tensor.dtype)


def random_grid(rng, dtype, reach=8.0):
    if dtype == "float32":
        return None
    limits = np.iinfo(dtype)
    zero = 0 if dtype == "int16" else int(rng.choice([limits.min, *rng.integers(limits.min, limits.max, 2)]))
    return Quantisation(np.float32([reach * rng.uniform(1, 3) / (limits.max - limits.min)]), zero)


class Chain:
    """Layers one after another. `weights` is how a float chain stores them."""

    def __init__(self, rng, dtype, weights="float32", dims=None):
        """`dims` lets the batch, the height and the width vary."""
        self.rng, self.dtype, self.weights = rng, dtype, weights
        sizes = dimensions(dims).values() if dims else (self.pick(1, 1, 2), *rng.integers(3, 12, 2).tolist())
        self.x = self.tensor((*sizes, self.pick(1, 3, 4, 8, 16, 20)))
        self.graph = Graph({"x": self.x}, dims=dims or {})
        for _ in range(3):
            self.pick(
                self.conv, self.conv, self.depthwise, self.residual, self.transposed, self.pool, self.linear
            )()
        self.graph.outputs["y"] = self.x

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def tensor(self, shape):
        return Tensor(tuple(shape), self.dtype, quantisation=random_grid(self.rng, self.dtype))

    def emit(self, code, inputs, output, **options):
        self.graph.ops.append(Op(code, inputs, [output], options))
        self.x = output

    def parameters(self, shape, axis, per_channel=True, density=1.0):
        rng, outputs = self.rng, shape[axis]
        spread = 2 / np.sqrt(np.prod(shape) / outputs * density)
        whole = rng.integers(-127, 128, shape) * (rng.random(shape) < density)
        scale = np.float32(spread / 127 * rng.uniform(0.5, 1, outputs if per_channel else 1))
        small = Tensor(shape, "int8", whole.astype(np.int8), quantisation=Quantisation(scale, 0, axis))
        if self.dtype != "float32":
            steps = np.broadcast_to(scale * self.x.quantisation.scale, scale.shape)
            bias = constant(rng.normal(0, 1, outputs) / steps, "int64" if self.dtype == "int16" else "int32")
            bias.quantisation = Quantisation(steps)
            return small, bias
        weights = small if self.weights == "int8" else constant(whole * spread / 127, self.weights)
        if self.weights != "float32":
            self.graph.ops.append(Op("DEQUANTIZE", [weights], [weights := Tensor(shape, "float32")]))
        return weights, constant(rng.normal(0, 1, outputs))

    def window(self, dilates=True):
        """The taps, the output's height and width, and the options."""
        options, taps, sizes = {"padding": self.pick("SAME", "SAME", "VALID")}, [], []
        plain = self.pick(None, None, 1, 3)
        for name, size in zip("HW", self.x.shape[1:3], strict=True):
            count, stride = (plain, 1) if plain else (self.pick(1, 2, 3, 5), self.pick(1, 1, 2, 3))
            dilation = self.pick(1, 1, 2) if dilates and not plain else 1
            if options["padding"] == "VALID" and (count - 1) * dilation >= smallest(size):
                count = 1
            size -= (count - 1) * dilation * (options["padding"] == "VALID")
            options |= {f"stride{name}": stride} | ({f"dilation{name}Factor": dilation} if dilates else {})
            taps.append(count)
            sizes.append(-(-size // stride))
        return taps, sizes, options | {"fusedActivationFunction": self.pick(*_ACTIVATIONS)}

    def conv(self):
        if self.pick(False, False, True):
            pads = np.array([[0, 0], *self.rng.integers(0, 3, (2, 2)), [0, 0]])
            padded = Tensor(
                tuple(map(operator.add, self.x.shape, pads.sum(1).tolist())),
                self.dtype,
                quantisation=self.x.quantisation,
            )
            self.emit("PAD", [self.x, constant(pads, "int32")], padded)
        (taps, sizes, options), (batch, *_, channels) = self.window(), self.x.shape
        groups = self.pick(1, 1, 2) if channels % 2 == 0 and self.dtype != "int16" else 1
        outputs = groups * self.pick(1, 4, 8, 12, 13, 16)
        parameters = self.parameters((outputs, *taps, channels // groups), 0)
        self.emit("CONV_2D", [self.x, *parameters], self.tensor((batch, *sizes, outputs)), **options)

    def depthwise(self):
        (taps, sizes, options), (batch, *_, channels), times = self.window(), self.x.shape, self.pick(1, 1, 2)
        inputs = [self.x, *self.parameters((1, *taps, channels * times), 3)]
        output = self.tensor((batch, *sizes, channels * times))
        self.emit("DEPTHWISE_CONV_2D", inputs, output, depthMultiplier=times, **options)

    def residual(self):
        x, channels = self.x, self.x.shape[3]
        for _ in range(self.pick(1, 2)):
            taps = self.pick(1, 3)
            inputs = [self.x, *self.parameters((channels, taps, taps, channels), 0)]
            self.emit("CONV_2D", inputs, self.tensor(x.shape), padding="SAME", strideH=1, strideW=1)
        options = {"fusedActivationFunction": self.pick(*_ACTIVATIONS), "potScaleInt16": False}
        self.emit("ADD", self.pick([x, self.x], [self.x, x]), self.tensor(x.shape), **options)

    def transposed(self):
        (batch, *sizes, channels), padding = self.x.shape, self.pick("SAME", "VALID")
        taps, strides = self.rng.integers(1, 5, 2).tolist(), self.rng.integers(1, 3, 2).tolist()
        grown = [
            n * s + max(k - s, 0) * (padding == "VALID") for n, k, s in zip(sizes, taps, strides, strict=True)
        ]
        shape = batch, *grown, self.pick(2, 8)
        weights, bias = self.parameters((shape[3], *taps, channels), 0)
        inputs = [integers(shape), weights, self.x, bias]
        self.emit(
            "TRANSPOSE_CONV",
            inputs,
            self.tensor(shape),
            padding=padding,
            strideH=strides[0],
            strideW=strides[1],
        )

    def pool(self):
        (height, width), sizes, options = self.window(dilates=False)
        output = Tensor(
            (self.x.shape[0], *sizes, self.x.shape[3]), self.dtype, quantisation=self.x.quantisation
        )
        code = self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D")
        self.emit(code, [self.x], output, filterHeight=height, filterWidth=width, **options)

    def linear(self):
        (*rows, depth), outputs = self.x.shape, self.pick(3, 8, 21)
        per_channel = self.dtype != "int16" and self.pick(False, True)
        parameters = self.parameters((outputs, depth), 0, per_channel, density=self.pick(1.0, 0.1))
        options = {"keepNumDims": True, "fusedActivationFunction": self.pick(*_ACTIVATIONS)}
        self.emit("FULLY_CONNECTED", [self.x, *parameters], self.tensor((*rows, outputs)), **options)
