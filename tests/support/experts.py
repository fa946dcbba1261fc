"""A mixture of experts in which each token gathers its experts' weights."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx

from support.graph import Graph

Routing = Callable[[Graph, str, int], tuple[str, str]]  # logits and k to shares and choices


def top(g: Graph, scores: str, k: int) -> tuple[str, str]:
    shares, choices = g.TopK(scores, [k], out=2)
    return shares, choices


def softmax_first(g: Graph, logits: str, k: int) -> tuple[str, str]:
    return top(g, g.Softmax(logits), k)


@dataclass
class Experts:
    """Subclasses override one step. A row is one token's copy for one of its experts."""

    count: int = 6
    k: int = 2
    hidden: int = 32
    width: int = 24
    routing: Routing = softmax_first
    gate_and_up: str = "halves"  # or "up first", "interleaved" or "apart"
    is_transposed: bool = False
    has_biases: bool = False
    limits: tuple[float, float] | None = None  # of the gate and of up
    alpha: float = 1.0
    beta: float = 0.0

    def build(self) -> onnx.ModelProto:
        g = Graph(18)
        g.output(self.mix(g, g.input("x", ["tokens", self.hidden])), ["tokens", self.hidden])
        return g.model()

    def mix(self, g: Graph, x: str) -> str:
        self.g = g
        shares, choices = self.routing(g, g.MatMul(x, self.router()), self.k)
        self.experts = g.Reshape(choices, [-1])
        gate, up = self.project(g.Reshape(self.repeat(x), [-1, self.hidden]))
        y = self.linear(self.activate(gate, up), self.width, self.hidden)
        scaled = g.Mul(g.Reshape(y, [-1, self.k, self.hidden]), g.unsqueeze(shares, 2))
        return g.ReduceSum(scaled, [1], keepdims=0)

    def router(self) -> str:
        return self.g.constant(self.g.random(self.hidden, self.count, scale=self.hidden**-0.5))

    def repeat(self, x: str) -> str:
        return self.g.Expand(self.g.unsqueeze(x, 1), [1, self.k, 1])

    def linear(self, rows: str, inputs: int, outputs: int) -> str:
        g = self.g
        shape = (inputs, outputs) if self.is_transposed else (outputs, inputs)
        weights = g.Gather(g.random(self.count, *shape, scale=inputs**-0.5), self.experts)
        if self.is_transposed:
            y = g.Squeeze(g.MatMul(g.unsqueeze(rows, 1), weights), [1])
        else:
            y = g.Squeeze(g.MatMul(weights, g.unsqueeze(rows, 2)), [2])
        if self.has_biases:
            y = g.Add(y, g.Gather(g.random(self.count, outputs), self.experts))
        return y

    def project(self, rows: str) -> tuple[str, str]:
        g, width = self.g, self.width
        if self.gate_and_up == "apart":
            return self.linear(rows, self.hidden, width), self.linear(rows, self.hidden, width)
        both = self.linear(rows, self.hidden, 2 * width)
        if self.gate_and_up == "interleaved":
            gate, up = (g.Slice(both, [first], [2 * width], [1], [2]) for first in range(2))
            return gate, up
        first, second = g.Split(both, [width, width], axis=1, out=2)
        return (second, first) if self.gate_and_up == "up first" else (first, second)

    def activate(self, gate: str, up: str) -> str:
        g = self.g
        if self.limits:
            gate = g.Clip(gate, -float("inf"), self.limits[0])
            up = g.Clip(up, -self.limits[1], self.limits[1])
        swish = g.Mul(gate, g.Sigmoid(g.Mul(gate, self.alpha)))
        return g.Mul(g.Add(up, self.beta) if self.beta else up, swish)
