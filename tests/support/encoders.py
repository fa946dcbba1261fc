"""Attention without a KV cache, and merged decoders, as exporters spell them."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from support.decoder import VOCAB, Decoder
from support.graph import Graph

LOWEST = float(np.finfo(np.float32).min)
HEADS, SIZE = 4, 8
HIDDEN = HEADS * SIZE
SEQ2SEQ = {"has_cross_attention": True, "has_mask": False, "has_positions": False}


@dataclass
class Encoder:
    mask: str | None = "additive"
    cross: bool = False
    flat_heads: bool = False  # they share an axis with the batch
    size: int = SIZE
    value_size: int = SIZE
    position_bias: bool = False
    nan_guard: bool = False
    opset: int = 18

    def build(self) -> onnx.ModelProto:
        g = self.g = Graph(self.opset)
        x = g.input("x", ["batch", "new", HIDDEN])
        length = "source" if self.cross else "new"
        self.source = g.input("states", ["batch", length, HIDDEN]) if self.cross else None
        if self.mask in ("additive", "infinite", "select", "fill"):
            g.input("attention_mask", ["batch", length], np.int64)
        for _ in range(2):
            x = g.Add(x, self.attend(x, self.source or x))
        g.output(x, ["batch", "new", HIDDEN])
        return g.model()

    def heads(self, x, size):
        g = self.g
        y = g.Add(g.MatMul(x, g.random(HIDDEN, HEADS * size, scale=0.3)), g.weight(HEADS * size))
        y = g.Transpose(g.Reshape(y, [0, 0, HEADS, size]), perm=[0, 2, 1, 3])
        return g.Reshape(y, g.shape(-1, g.size(x, 1), size)) if self.flat_heads else y

    def masked(self, scores, x, source):
        g = self.g
        slots = [g.Range(0, g.size(y, 1), 1) for y in (x, source)]
        distance = g.Sub(g.unsqueeze(slots[0], 1), slots[1])
        if self.position_bias:
            table = g.Gather(g.weight(HEADS, 8), g.Min(g.Abs(distance), 7), axis=1)
            scores = g.Add(scores, table)
        rules = {
            "causal": lambda: g.GreaterOrEqual(distance, 0),
            "nothing": lambda: g.GreaterOrEqual(g.Abs(distance), 0),
            "band and sinks": lambda: g.Or(g.Less(g.Abs(distance), 128), g.Less(slots[1], 4)),
            "near blocks": lambda: g.Less(
                g.Abs(g.Sub(g.unsqueeze(g.Div(slots[0], 40), 1), g.Div(slots[1], 40))), 30
            ),
            "float band": lambda: g.Less(g.cast(g.Abs(distance)), 1100.5),
            "band": lambda: g.Less(g.Abs(distance), 100),
        }
        if self.mask in rules:
            return g.Add(scores, g.Where(rules[self.mask](), 0.0, LOWEST))
        if self.mask is None:
            return scores
        real = g.unsqueeze(g.cast("attention_mask", bool), 1, 2)
        return {
            "additive": lambda: g.Add(scores, g.Mul(g.Sub(1.0, g.cast(real)), LOWEST)),
            "infinite": lambda: g.Add(scores, g.Where(real, 0.0, -np.inf)),
            "select": lambda: g.Where(real, scores, LOWEST),
            "fill": lambda: g.Where(g.Not(real), -np.inf, scores),
        }[self.mask]()

    def attend(self, x, source):
        g, new, total = self.g, self.g.size(x, 1), self.g.size(source, 1)
        q, k = g.Mul(self.heads(x, self.size), 0.5), self.heads(source, self.size)
        scores = g.MatMul(q, g.Transpose(k, perm=[0, 2, 1] if self.flat_heads else [0, 1, 3, 2]))
        if self.flat_heads:
            scores = g.Reshape(scores, g.shape(g.size(x, 0), HEADS, new, total))
        weights = g.Softmax(self.masked(g.Div(scores, 1.5), x, source), axis=-1)
        if self.nan_guard:
            weights = g.Where(g.IsNaN(weights), 0.0, weights)
        if self.flat_heads:
            weights = g.Reshape(weights, g.shape(-1, new, total))
        y = g.MatMul(weights, self.heads(source, self.value_size))
        y = g.Reshape(y, g.shape(g.size(x, 0), HEADS, new, self.value_size))
        y = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
        return g.MatMul(y, g.random(HEADS * self.value_size, HIDDEN, scale=0.2))

    def feed(self, rows=("11111", "11100", "01011")):
        rng, mask = np.random.default_rng(0), np.array([[int(c) for c in row] for row in rows])
        new = 3 if self.cross else mask.shape[1]
        known = {
            "x": rng.standard_normal((len(rows), new, HIDDEN), np.float32),
            "states": rng.standard_normal((*mask.shape, HIDDEN), np.float32),
            "attention_mask": mask,
        }
        return {value.name: known[value.name] for value in self.build().graph.input}


@dataclass
class Branch(Decoder):
    """One branch of a merged decoder."""

    is_first: bool = False
    has_cross_attention: bool = False

    def declare_inputs(self, x):
        super().declare_inputs(x)
        g = self.g
        if self.is_first:
            self.total, self.slots = self.new, g.Range(0, self.new, 1)
            self.query_slot = g.unsqueeze(self.slots, 0, 1, 3)
            self.key_slot = g.unsqueeze(self.slots, 0, 1, 2)
            self.distance = g.Sub(self.query_slot, self.key_slot)
        if self.has_cross_attention:
            g.input("encoder_hidden_states", [self.batch, "source", self.hidden])

    def remember(self, x, part):
        if not self.is_first:
            return super().remember(x, part)
        return self.repeat(self.g.Identity(x, out=f"present.{self.layer}.{part}"))

    def encoded(self, part):
        g, name = self.g, f"{self.layer}.encoder.{part}"
        shape = [self.batch, self.heads, "source", self.head]
        past, present = (
            g.input(f"past_key_values.{name}", shape),
            g.output(f"present.{name}", shape),
        )
        y = self.linear("encoder_hidden_states", self.hidden, self.heads * self.head)
        if self.is_first:
            y = g.Reshape(y, [0, 0, self.heads, self.head])
            return g.Transpose(y, perm=[0, 2, 1, 3], out=present)
        g.Identity(np.zeros((0, self.heads, 1, self.head), np.float32), out=present)
        return past

    def feed_forward(self, x):
        if not self.has_cross_attention:
            return super().feed_forward(x)
        g, width = self.g, self.heads * self.head
        q = g.Reshape(self.linear(x, self.hidden, width), [0, 0, self.heads, self.head])
        keys = g.Transpose(self.encoded("key"), perm=[0, 1, 3, 2])
        scores = g.Mul(g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), keys), 0.25)
        y = g.MatMul(g.Softmax(scores, axis=-1), self.encoded("value"))
        return self.linear(self.join_heads(y), width, self.hidden)


def merge(later: Decoder, first: Decoder) -> onnx.ModelProto:
    """As Optimum does, but each branch has its own copy of the weights."""

    def branch(decoder, suffix):
        graph = decoder.build().graph
        outer, live = {v.name for v in graph.input} | {""}, {v.name for v in graph.output}
        nodes = []
        for node in reversed(graph.node):
            if live & set(node.output):
                live |= set(node.input)
                nodes.insert(0, node)
        for names in (part for node in nodes for part in (node.input, node.output)):
            names[:] = [name if name in outer else name + suffix for name in names]
        weights = [weight for weight in graph.initializer if weight.name in live]
        for named in (*weights, *nodes):
            named.name += suffix
        outputs = [helper.make_tensor_value_info(v.name + suffix, 1, None) for v in graph.output]
        return helper.make_graph(nodes, suffix, [], outputs, weights)

    model, g = later.build(), Graph()
    g.If(
        g.input("use_cache_branch", [1], bool),
        then_branch=branch(later, ".later"),
        else_branch=branch(first, ".first"),
        out=[value.name for value in model.graph.output],
    )
    model.graph.ClearField("node")
    model.graph.ClearField("initializer")
    model.graph.MergeFrom(g.proto)
    return model


def converse(session, dummy_length, prompt=5, steps=(1, 1)):
    """The outputs of each call, as Optimum makes them: the first gets a past to ignore."""
    rng, results, past = np.random.default_rng(0), [], 0
    state = {
        v.name: np.ones((2, v.shape[1], dummy_length, v.shape[3]), np.float32)
        for v in session.get_inputs()
        if v.name.startswith("past")
    }
    states = rng.standard_normal((2, 6, 32), np.float32)
    for new in (prompt, *steps):
        known = state | {
            "input_ids": rng.integers(0, VOCAB, (2, new)),
            "attention_mask": np.ones((2, past + new), np.int64),
            "position_ids": np.tile(np.arange(past, past + new), (2, 1)),
            "encoder_hidden_states": states,
            "use_cache_branch": np.array([past > 0]),
        }
        outputs = session.run(None, {v.name: known[v.name] for v in session.get_inputs()})
        for value, array in zip(session.get_outputs(), outputs, strict=True):
            if value.name.startswith("present") and len(array):
                state[value.name.replace("present", "past_key_values")] = array
        results += outputs
        past += new
    return results
