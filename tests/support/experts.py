"""A mixture of experts in each spelling. In the first, each token gathers its experts' weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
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
    activation: str = "swiglu"  # as MoE names them

    def build(self) -> onnx.ModelProto:
        g = Graph(20)
        g.output(self.mix(g, g.input("x", ["tokens", self.hidden])), ["tokens", self.hidden])
        return g.model()

    def mix(self, g: Graph, x: str) -> str:
        self.g = g
        return self.combine(x, *self.routing(g, g.MatMul(x, self.router()), self.k))

    def combine(self, x: str, shares: str, choices: str) -> str:
        g = self.g
        self.experts = g.Reshape(choices, [-1])
        return self.weigh(self.compute(g.Reshape(self.repeat(x), [-1, self.hidden])), shares)

    def weigh(self, rows: str, shares: str) -> str:
        g = self.g
        scaled = g.Mul(g.Reshape(rows, [-1, self.k, self.hidden]), g.unsqueeze(shares, 2))
        return g.ReduceSum(scaled, [1], keepdims=0)

    def compute(self, rows: str) -> str:
        if self.activation.endswith("glu"):
            hidden = self.activate(*self.project(rows))
        else:
            hidden = self.bend(self.linear(rows, self.hidden, self.width))
        return self.linear(hidden, self.width, self.hidden)

    def bend(self, x: str) -> str:
        g = self.g
        if self.activation.startswith("ge"):
            return g.Gelu(x, approximate="tanh")
        if self.activation.startswith("relu"):
            return g.Pow(g.Relu(x), 2.0) if self.activation == "relu2" else g.Relu(x)
        return g.Mul(x, g.Sigmoid(g.Mul(x, self.alpha)))

    def matrix(self, rows: str, inputs: int, outputs: int) -> str:
        g = self.g
        y = g.MatMul(rows, g.random(inputs, outputs, scale=inputs**-0.5))
        return g.Add(y, g.random(outputs)) if self.has_biases else y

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
            gate, up = (g.Slice(both, [first], [2 * width], [-1], [2]) for first in range(2))
            return gate, up
        first, second = g.Split(both, [width, width], axis=-1, out=2)
        return (second, first) if self.gate_and_up == "up first" else (first, second)

    def activate(self, gate: str, up: str) -> str:
        g = self.g
        if self.limits:
            gate = g.Clip(gate, -float("inf"), self.limits[0])
            up = g.Clip(up, -self.limits[1], self.limits[1])
        return g.Mul(g.Add(up, self.beta) if self.beta else up, self.bend(gate))


class Grouped(Experts):
    """As transformers' grouped_mm: the rows are sorted, and cut at their experts' offsets."""

    def combine(self, x: str, shares: str, choices: str) -> str:
        g = self.g
        self.sort(choices)
        rows = self.compute(g.Gather(x, self.token_of(self.order)))
        unsorted = g.ScatterND(g.Expand(0.0, g.Shape(rows)), g.unsqueeze(self.order, 1), rows)
        return self.weigh(unsorted, shares)

    def sort(self, choices: str) -> None:
        g = self.g
        flat = g.Reshape(choices, [-1])
        self.experts, self.order = g.TopK(flat, g.Shape(flat), largest=0, out=2)
        ones, zeros = g.Expand(1.0, g.Shape(flat)), np.zeros(self.count, np.float32)
        counts = g.ScatterElements(zeros, self.bin_of(self.experts), ones, reduction="add")
        self.counts = g.cast(counts, np.int64)

    def token_of(self, order: str) -> str:
        return self.g.Div(order, self.k)

    def bin_of(self, experts: str) -> str:
        g, last = self.g, self.count - 1
        return g.Clip(g.cast(g.Div(g.cast(experts), last / self.count), np.int64), 0, last)

    def groups(self, rows: str) -> list[str]:
        g = self.g
        ends = [g.Gather(g.CumSum(self.counts, 0), i) for i in range(self.count)]
        return [g.Gather(rows, g.Range(a, b, 1)) for a, b in zip([0, *ends], ends, strict=False)]

    def linear(self, rows: str, inputs: int, outputs: int) -> str:
        g = self.g
        stack = g.random(self.count, inputs, outputs, scale=inputs**-0.5)
        weights = g.Split(stack, num_outputs=self.count, out=self.count)
        pairs = zip(self.groups(rows), weights, strict=True)
        y = g.Concat(*(g.MatMul(group, g.Squeeze(w, [0])) for group, w in pairs), axis=0)
        if self.has_biases:
            y = g.Add(y, g.Gather(g.random(self.count, outputs), self.experts))
        return y


class SplitAndAdded(Grouped):
    """As JetMoE: the sorted rows are split by their counts, weighted, and added to their tokens."""

    def combine(self, x: str, shares: str, choices: str) -> str:
        g = self.g
        self.sort(choices)
        tokens = self.token_of(self.order)
        factors = g.unsqueeze(g.Gather(g.Reshape(shares, [-1]), self.order), 1)
        rows = g.Mul(self.compute(g.Gather(x, tokens)), factors)
        return g.ScatterND(g.Expand(0.0, g.Shape(x)), g.unsqueeze(tokens, 1), rows, reduction="add")

    def groups(self, rows: str) -> list[str]:
        return list(self.g.Split(rows, self.counts, out=self.count))


class Masked(Experts):
    """As mobius: every expert gets every token."""

    linear = Experts.matrix

    def summed_experts(self) -> list[int]:
        return list(range(self.count))

    def combine(self, x: str, shares: str, choices: str) -> str:
        g, total = self.g, None
        for expert in self.summed_experts():
            factors = g.ReduceSum(g.Mul(shares, g.cast(g.Equal(choices, expert))), [-1])
            summand = g.Mul(self.compute(x), factors)
            total = g.Add(total, summand) if total else summand
        return total


class Looped(Experts):
    """As Optimum: a traced loop that finds each expert's tokens with NonZero."""

    linear = Experts.matrix
    perm = (2, 1, 0)

    def combine(self, x: str, shares: str, choices: str) -> str:
        g = self.g
        marks = g.Transpose(g.OneHot(choices, self.count, [0, 1]), perm=self.perm)
        total = g.Expand(0.0, g.Shape(x))
        for expert in range(self.count):
            found = g.NonZero(g.Gather(marks, expert))
            slots, tokens = (g.Gather(found, self.perm.index(axis) - 1) for axis in (1, 0))
            factors = g.Gather(g.Reshape(shares, [-1, 1]), g.Add(g.Mul(tokens, self.k), slots))
            rows = g.Mul(self.compute(g.Gather(x, tokens)), factors)
            places = g.Expand(g.unsqueeze(tokens, 1), g.Shape(rows))
            total = g.ScatterElements(total, places, rows, reduction="add")
        return total


class LoopedByToken(Looped):
    """As DeepSeek-V3, whose marks are [expert, token, slot]."""

    perm = (2, 0, 1)


class Batched(Experts):
    """One MatMul runs every expert on every token."""

    def combine(self, x: str, shares: str, choices: str) -> str:
        g = self.g
        zeros = g.Expand(0.0, g.shape(g.size(x, 0), self.count))
        factors = g.unsqueeze(g.Transpose(g.ScatterElements(zeros, choices, shares, axis=1)), 2)
        return g.ReduceSum(self.scale(self.copy(x), factors), [0], keepdims=0)

    def copy(self, x: str) -> str:
        return self.g.Reshape(self.g.Tile(x, [self.count, 1]), [self.count, -1, self.hidden])

    def scale(self, copies: str, factors: str) -> str:
        return self.g.Mul(self.compute(copies), factors)

    def linear(self, rows: str, inputs: int, outputs: int) -> str:
        g = self.g
        y = g.MatMul(rows, g.random(self.count, inputs, outputs, scale=inputs**-0.5))
        return g.Add(y, g.random(self.count, 1, outputs)) if self.has_biases else y


class Broadcast(Batched):
    def copy(self, x: str) -> str:
        return self.g.unsqueeze(x, 0)


class Expanded(Batched):
    def copy(self, x: str) -> str:
        return self.g.Expand(x, [self.count, 1, 1])


class ScaledInput(Batched):
    """As Llama 4."""

    def scale(self, copies: str, factors: str) -> str:
        return self.compute(self.g.Mul(copies, factors))


SPELLINGS = [Experts, Grouped, SplitAndAdded, Masked, Looped, Batched, ScaledInput]
SPELLINGS += [LoopedByToken, Broadcast, Expanded]
GPT_OSS = {"has_biases": True, "limits": (1.0, 1.0), "alpha": 1.702, "beta": 1.0}


class Tied(Experts):
    """As in a model that was upcycled from a dense one."""

    def router(self) -> str:
        return self.g.constant(self.g.random(self.hidden, 1).repeat(self.count, 1))
