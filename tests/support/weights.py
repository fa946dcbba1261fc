"""Weights that are hard to quantize, and a model that multiplies by one."""

import numpy as np

from support.graph import Graph


def awkward_weight(rows, length, dtype=np.float32):
    """[out, in], with heavy tails, zero blocks, and rows that are constant or of one sign."""
    rng = np.random.default_rng(3)
    weight = rng.standard_t(5, (rows, length)) * rng.uniform(0.01, 0.2, (rows, 1))
    weight[0] = 0
    weight[1, :32] = 0
    weight[2], weight[3], weight[4] = np.abs(weight[2]), -np.abs(weight[3]), 0.37
    return weight.astype(dtype)


def matmul(weight, opset=18):
    g = Graph(opset, weight.dtype)
    g.MatMul(g.input("x", ["rows", weight.shape[1]]), g.constant(weight.T, "w"), out="y")
    g.output("y", ["rows", weight.shape[0]])
    return g.model()
