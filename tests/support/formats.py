"""Reads quantized weights from their bytes, by the formats' definitions and with numpy alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from support.checks import evaluate, random_feed
from support.cli import Result
from support.panels import E2M1, E4M3
from support.tensors import stored_bytes

NBITS, DEQUANTIZE, GATHER = "MatMulNBits", "DequantizeLinear", "GatherBlockQuantized"
FP4, FP8 = "MatMulBlockQuantizedFp4Weight", "MatMulBlockQuantizedFp8Weight"


@dataclass
class Blocks:
    """A weight [rows, length] that is `(levels[codes] - zeros) * scales`, in blocks along rows."""

    levels: np.ndarray
    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray
    block: int

    def spread(self, per_block: np.ndarray) -> np.ndarray:
        return np.repeat(per_block, self.block, axis=1)[:, : self.codes.shape[1]]

    @property
    def values(self) -> np.ndarray:
        return (self.levels[self.codes] - self.spread(self.zeros)) * self.spread(self.scales)

    def least_distances(self, weight: np.ndarray) -> np.ndarray:
        """From each element to the nearest value that its block can hold."""
        grid = (self.levels - self.spread(self.zeros)[..., None]) * self.spread(self.scales)[
            ..., None
        ]
        return np.nanmin(np.abs(grid - weight[..., None]), axis=-1)


def unpack(tensor: TensorProto, bits: int) -> np.ndarray:
    """One row of codes for each index of the first axis; low bits come first."""
    codes = np.frombuffer(stored_bytes(tensor), np.uint8)
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=-1).ravel()
    if tensor.data_type in (TensorProto.UINT4, TensorProto.FLOAT4E2M1):
        codes = codes[: np.prod(tensor.dims)]
    return codes.reshape(tensor.dims[0], -1)


def floats(tensor: TensorProto) -> np.ndarray:
    return numpy_helper.to_array(tensor).astype(np.float64)


def read_blocks(result: Result, length: int) -> Blocks:
    """The only quantized weight of a result, whichever operator holds it."""
    kinds = (NBITS, FP4, FP8, DEQUANTIZE)
    (node,) = (node for kind in kinds for node in result.nodes(kind))
    attrs = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    is_standard = node.op_type == DEQUANTIZE
    names = list(node.input if is_standard else node.input[1:])
    codes = result.initializer(names[0])
    if is_standard:
        assert attrs.get("axis", 1) == 1
    if codes.data_type == TensorProto.FLOAT4E2M1:
        (mul,) = (n for n in result.nodes("Mul") if n.output[0] == names[1])
        (cast,) = (n for n in result.nodes("Cast") if n.output[0] == mul.input[0])
        names[1:] = cast.input[0], mul.input[1]
    operands = [result.initializer(name) for name in names[1:] if name]

    if node.op_type == FP4 or codes.data_type == TensorProto.FLOAT4E2M1:
        scales = E4M3[unpack(operands[0], 8)] * floats(operands[1])
        levels, bits, zeros = E2M1, 4, np.zeros_like(scales)
    elif codes.data_type == TensorProto.FLOAT8E4M3FN:
        scales = floats(operands[0])
        levels, bits, zeros = E4M3, 8, np.zeros_like(scales)
    else:
        bits = attrs.get("bits", 4 if codes.data_type == TensorProto.UINT4 else 8)
        levels, scales = np.arange(2.0**bits), floats(operands[0])
        zeros = unpack(operands[1], bits)[:, : scales.shape[1]]
    block = attrs.get("block_size", 16 if node.op_type == FP4 else 128)
    assert scales.shape[1] == -(-length // block)
    return Blocks(levels, unpack(codes, bits)[:, :length], scales, zeros, block)


def assert_close(result: Result, tolerance: float, feed: dict[str, Any] | None = None) -> None:
    """Each output has the shape and type of the source's, and this relative error at most."""
    assert result.model.graph.input == onnx.load(result.source).graph.input
    feed = feed or random_feed(result.source)
    pairs = zip(evaluate(result.path, feed), evaluate(result.source, feed), strict=True)
    for actual, expected in pairs:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        error = actual.astype(np.float64) - expected
        assert np.linalg.norm(error) <= tolerance * np.linalg.norm(expected.astype(np.float64))


def nearest(levels: np.ndarray, x: np.ndarray) -> np.ndarray:
    return levels[np.nanargmin(np.abs(x[..., None] - levels), axis=-1)]


def plainly_quantized(weight: np.ndarray, name: str, block: int) -> np.ndarray:
    """What scaling by each block's extremes gives, without any search."""
    rows, length = weight.shape
    x = np.pad(weight, ((0, 0), (0, -length % block))).reshape(rows, -1, block)
    largest = np.maximum(np.abs(x).max(-1, keepdims=True), 1e-30)
    if name.startswith("int"):
        top = 2 ** int(name[3:]) - 1
        low, high = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=1e-30)
        scales = (high - low) / top
        zeros = np.rint(-low / scales)
        y = (np.clip(np.rint(x / scales) + zeros, 0, top) - zeros) * scales
    elif name == "nvfp4":
        factor = largest.max() / (6 * 448)
        scales = np.maximum(nearest(E4M3, largest / 6 / factor), E4M3[1]) * factor
        y = nearest(E2M1, x / scales) * scales
    else:
        levels, top_exponent = (E2M1, 2) if name == "mxfp4" else (E4M3, 8)
        scales = 2 ** (np.floor(np.log2(largest)) - top_exponent)
        y = nearest(levels, x / scales) * scales
    return y.reshape(rows, -1)[:, :length]
