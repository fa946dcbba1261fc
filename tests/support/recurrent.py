"""The recurrent layers of hybrid models, as exporters spell them."""

from dataclasses import dataclass

import numpy as np
import onnx

from support.graph import Graph


@dataclass
class ShortConvolution:
    channels: int = 12
    taps: int = 4
    state: int = 4
    pads: int = 3
    has_silu: bool = True
    has_bias: bool = True
    shift: int = 0  # by which the result lags

    def build(self) -> onnx.ModelProto:
        g = Graph(18)
        x = g.input("x", ["batch", self.channels, "new"])
        state = ["batch", self.channels, self.state]
        joined = g.Concat(g.input("past", state), x, axis=2)
        bias = [g.weight(self.channels)] * self.has_bias
        weight = g.weight(self.channels, 1, self.taps)
        y = g.Conv(joined, weight, *bias, group=self.channels, pads=[self.pads] * 2)
        new = g.Shape(x, start=2)
        if self.pads:
            y = g.Slice(y, [0], g.Add(new, [self.state - self.shift]), [2])
        if self.has_silu:
            y = g.Mul(y, g.Sigmoid(y))
        g.output(g.Slice(y, g.Neg(new), [2**62], [2]), ["batch", self.channels, "new"])
        g.output(g.cut(joined, -self.state, 2**62), state)
        return g.model()


@dataclass
class DeltaStep:
    heads: int = 3
    keys: int = 16
    values: int = 8
    decays_by_key: bool = False
    reads_before_decay: bool = False  # another rule than the operator's

    def build(self) -> onnx.ModelProto:
        g = Graph(18)

        def given(name: str, *sizes: int) -> str:
            return g.input(name, ["batch", self.heads, *sizes])

        shape = ["batch", self.heads, self.keys, self.values]
        past = given("past", self.keys, self.values)
        q, k = (g.unsqueeze(g.Mul(given(name, self.keys), self.keys**-0.5), 3) for name in "qk")
        gate = g.MatMul("q", g.random(self.keys, self.values, scale=self.keys**-0.5))
        decay = g.Neg(g.Abs(given("decay", self.keys if self.decays_by_key else 1)))
        decayed = g.Mul(past, g.unsqueeze(g.Exp(decay), 3))
        known = g.ReduceSum(g.Mul(past if self.reads_before_decay else decayed, k), [2], keepdims=0)
        correction = g.Mul(g.Sub(given("v", self.values), known), g.Sigmoid(given("beta", 1)))
        present = g.Add(decayed, g.Mul(k, g.unsqueeze(correction, 2)))
        y = g.ReduceSum(g.Mul(present, q), [-2], keepdims=0)
        normed = g.rms_norm(y, g.random(self.values, mean=1, scale=0.1))
        g.output(g.Mul(normed, g.Mul(gate, g.Sigmoid(gate))), ["batch", self.heads, self.values])
        g.output(present, shape)
        return g.model()


@dataclass
class GatedNorm:
    width: int = 128

    def build(self) -> onnx.ModelProto:
        g = Graph(18)
        x, gate = g.Split(g.input("x", ["tokens", 2 * self.width]), axis=1, num_outputs=2, out=2)
        normed = g.rms_norm(x, g.random(self.width, mean=1, scale=0.1))
        g.output(g.Mul(normed, g.Mul(gate, g.Sigmoid(gate))), ["tokens", self.width])
        return g.model()


def linear_attention(
    rule: str, queries: int, keys: int, heads: int, new: int | str, has_state: bool = True
) -> onnx.ModelProto:
    """The operator itself, with heads of 8 keys and 4 values."""
    g = Graph(18)

    def given(name: str, width: int) -> str:
        return g.Mul(g.input(name, ["batch", new, width]), np.float32(0.3))

    state = ["batch", heads, 8, 4]
    y, present = g.LinearAttention(
        given("q", queries * 8),
        given("k", keys * 8),
        given("v", heads * 4),
        g.input("past", state) if has_state else "",
        given("decay", heads * (8 if rule == "gated" else 1)) if "gated" in rule else "",
        given("beta", heads) if "delta" in rule else "",
        domain="com.microsoft",
        q_num_heads=queries,
        kv_num_heads=heads,
        update_rule=rule,
        out=2,
    )
    g.output(y, ["batch", new, max(queries, heads) * 4])
    g.output(present, state)
    return g.model()
