"""Decoders whose attention is not the plain one."""

from dataclasses import dataclass

import numpy as np

from support.decoder import Decoder, causal_and


@dataclass
class Shared(Decoder):
    """Every layer after the first reads the first one's KV cache."""

    layers: int = 3

    def declare_inputs(self, x):
        layers, self.layers = self.layers, 1
        super().declare_inputs(x)
        self.layers = layers

    def remember(self, x, part):
        return self.repeat(f"present.0.{part}") if self.layer else super().remember(x, part)


class NarrowValues(Decoder):
    def declare_inputs(self, x):
        super().declare_inputs(x)
        for value in (*self.g.proto.input, *self.g.proto.output):
            if value.name.endswith(".value"):
                value.type.tensor_type.shape.dim[3].dim_value = 8

    def remember(self, x, part):
        head = self.head
        self.head = 8 if part == "value" else head
        y = super().remember(self.g.cut(x, 0, self.head), part)
        self.head = head
        return y

    def join_heads(self, x):
        return super().join_heads(self.g.Concat(x, x, axis=-1))


@dataclass
class GatedSinks(Decoder):
    keeps_axis: bool = False
    sinks_shape: tuple[int, ...] = (4, 1)
    sign: str = "Identity"

    def softmax(self, scores):
        self.scores = scores
        return super().softmax(scores)

    def attend(self, q, k, v):
        g, y = self.g, super().attend(q, k, v)
        total = g.ReduceLogSumExp(self.scores, [-1], keepdims=int(self.keeps_axis))
        gate = g.Sigmoid(g.op(self.sign, g.Sub(total, g.random(*self.sinks_shape, mean=1))))
        return g.Mul(y, gate if self.keeps_axis else g.unsqueeze(gate, 3))


class Alibi(Decoder):
    def mask(self, scores):
        g = self.g
        slopes = (2.0 ** -np.arange(self.heads, dtype=np.float32)).reshape(-1, 1, 1)
        return super().mask(g.Add(scores, g.Mul(g.cast(self.key_slot), slopes)))


class BiasFromActivations(Decoder):
    def attend(self, q, k, v):
        self.bias = self.g.MatMul(q, self.g.random(self.head, 1))
        return super().attend(q, k, v)

    def mask(self, scores):
        return super().mask(self.g.Add(scores, self.g.Mul(self.bias, self.g.cast(self.distance))))


class BiasFromTheCache(Decoder):
    def mask(self, scores):
        g = self.g
        bias = g.ReduceSum(f"present.{self.layer}.key", [1, 3])
        return super().mask(g.Add(scores, g.Transpose(bias, perm=[0, 1, 3, 2])))


CHUNKS = causal_and(lambda d: d.g.Equal(d.g.Div(d.key_slot, 4), d.g.Div(d.query_slot, 4)))
