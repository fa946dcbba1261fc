"""A small decoder with decomposed attention, in which every part can be spelt another way."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import make_decoder
import numpy as np
import onnx

from support.graph import Graph

VOCAB = 64
Rule = Callable[["Decoder"], str]


def tiny(*options: str, path: str = "model.onnx") -> Path:
    """The opset-23 decoder of tools/make_decoder.py."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    make_decoder.main([path, *options])
    return Path(path)


def causal(d: "Decoder") -> str:
    return d.g.LessOrEqual(d.key_slot, d.query_slot)


def causal_and(rule: Rule) -> Rule:
    return lambda d: d.g.And(causal(d), rule(d))


def window(size: int) -> Rule:
    return causal_and(lambda d: d.g.Less(d.distance, size))


@dataclass
class Decoder:
    """Subclasses override one step; `build` gives the model."""

    opset: int = 18
    dtype: Any = np.float32
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    head: int = 16
    hidden: int = 32
    batch: int | str = "batch"
    has_mask: bool = True
    has_positions: bool = True
    # Which keys a query sees, padding apart; layers take these in turn.
    rules: tuple[Rule, ...] = (causal,)
    hides_padding: bool = True
    mask_form: str = "additive"
    # The base of each layer's angles, in turn; None for a layer that is not rotated.
    bases: tuple[float | None, ...] = (10000.0,)
    rotated: int | None = None
    interleaved: bool = False
    amplitude: float = 1.0
    scale: float | None = None
    scale_on: str = "scores"
    softcap: float = 0.0
    sinks: bool = False
    nan_guard: bool = False
    attention_operator: bool = False
    qk_norm: str | None = None
    qkv: str = "separate"
    biased: str = ""  # those of "qkv" that have a bias
    weights: str = "folded"

    def build(self) -> onnx.ModelProto:
        g = self.g = Graph(self.opset, self.dtype)
        x = self.embed()
        self.declare_inputs(x)
        for layer in range(self.layers):
            self.layer = layer
            x = self.block(x)
        g.MatMul(self.norm(x, self.hidden), self.head_weight(), out="logits")
        g.output("logits", [self.batch, "sequence", VOCAB])
        return g.model()

    def embed(self) -> str:
        ids = self.g.input("input_ids", [self.batch, "sequence"], np.int64)
        return self.g.Gather(self.g.weight(VOCAB, self.hidden), ids)

    def head_weight(self) -> Any:
        return self.g.random(self.hidden, VOCAB)

    def declare_inputs(self, x: str) -> None:
        g = self.g
        if self.has_mask:
            g.input("attention_mask", [self.batch, "total"], np.int64)
        if self.has_positions:
            g.input("position_ids", [self.batch, "sequence"], np.int64)
        for name in (f"{i}.{part}" for i in range(self.layers) for part in ("key", "value")):
            g.input(f"past_key_values.{name}", [self.batch, self.kv_heads, "past", self.head])
            g.output(f"present.{name}", [self.batch, self.kv_heads, "total", self.head])
        self.rows, self.new = g.size(x, 0), g.size(x, 1)
        self.past = g.size("past_key_values.0.key", 2)
        self.total = g.Add(self.past, self.new)
        self.slots = g.Range(self.past, self.total, 1)
        self.query_slot = g.unsqueeze(self.slots, 0, 1, 3)
        self.key_slot = g.unsqueeze(g.Range(0, self.total, 1), 0, 1, 2)
        self.distance = g.Sub(self.query_slot, self.key_slot)

    def block(self, x: str) -> str:
        g = self.g
        q, k, v = self.project_heads(self.norm(x, self.hidden))
        q, k = self.rotate(q, "q"), self.rotate(k, "k")
        if self.qk_norm == "after-rope":
            q, k = self.norm(q, self.head), self.norm(k, self.head)
        x = g.Add(x, self.linear(self.mix(q, k, v), self.heads * self.head, self.hidden))
        return g.Add(x, self.feed_forward(self.norm(x, self.hidden)))

    def mix(self, q: str, k: str, v: str) -> str:
        attend = self.attend_by_operator if self.attention_operator else self.attend
        return self.join_heads(attend(q, k, v))

    def join_heads(self, x: str) -> str:
        g = self.g
        return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), g.shape(self.rows, self.new, -1))

    def feed_forward(self, x: str) -> str:
        gate = self.linear(x, self.hidden, 48)
        return self.linear(self.g.Mul(gate, self.g.Sigmoid(gate)), 48, self.hidden)

    def norm(self, x: str, width: int) -> str:
        return self.g.rms_norm(x, self.g.random(width, scale=0.2, mean=1))

    def matrix(self, outputs: int, inputs: int) -> np.ndarray:
        return self.g.random(outputs, inputs, scale=1.5 / inputs**0.5)

    def linear(self, x: str, inputs: int, outputs: int, bias: bool = False) -> str:
        g, weight = self.g, self.matrix(outputs, inputs)
        if self.weights.startswith("int4"):
            y = self.quantized(x, inputs, outputs)
        else:
            y = g.MatMul(x, weight.T if self.weights == "folded" else g.Transpose(weight))
        return g.Add(y, g.random(outputs, scale=0.3)) if bias else y

    def quantized(self, x: str, inputs: int, outputs: int) -> str:
        g, blocks = self.g, inputs // 16
        codes = g.rng.integers(0, 256, (outputs, blocks, 8), np.uint8)
        operands = [codes, g.random(outputs, blocks, scale=0.01, mean=0.04)]
        if "zero-points" in self.weights:
            operands.append(g.rng.integers(0, 256, (outputs, (blocks + 1) // 2), np.uint8))
        if "flat" in self.weights:
            operands[1:] = [operand.ravel() for operand in operands[1:]]
        sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": 16}
        return g.MatMulNBits(x, *operands, domain="com.microsoft", **sizes)

    def project(self, x: str) -> list[str]:
        widths = [n * self.head for n in (self.heads, self.kv_heads, self.kv_heads)]
        if self.qkv == "separate":
            pairs = zip("qkv", widths, strict=True)
            return [self.linear(x, self.hidden, n, part in self.biased) for part, n in pairs]
        fused = self.linear(x, self.hidden, sum(widths), bool(self.biased))
        if self.qkv == "split":
            return self.g.Split(fused, widths, axis=-1, out=3)
        order = self.qkv.removeprefix("sliced-")
        ends = np.cumsum([widths["qkv".index(part)] for part in order])
        ranges = {
            p: (end - widths["qkv".index(p)], end) for p, end in zip(order, ends, strict=True)
        }
        return [self.g.cut(fused, *ranges[part]) for part in "qkv"]

    def project_heads(self, x: str) -> list[str]:
        g = self.g
        if self.qkv == "per-head":
            fused = self.linear(x, self.hidden, 3 * self.heads * self.head, bool(self.biased))
            fused = g.Reshape(fused, g.shape(self.rows, self.new, self.heads, -1))
            return g.Split(g.Transpose(fused, perm=[0, 2, 1, 3]), [self.head] * 3, axis=-1, out=3)
        parts = []
        for part, y in zip("qkv", self.project(x), strict=True):
            place = self.qk_norm if part != "v" else None
            if place == "whole":
                y = self.norm(y, (self.heads if part == "q" else self.kv_heads) * self.head)
            y = g.Reshape(y, g.shape(self.rows, self.new, -1, self.head))
            y = self.norm(y, self.head) if place == "before-transpose" else y
            y = g.Transpose(y, perm=[0, 2, 1, 3])
            parts.append(self.norm(y, self.head) if place == "after-transpose" else y)
        return parts

    def positions(self) -> str:
        return "position_ids" if self.has_positions else self.g.unsqueeze(self.slots, 0)

    def frequencies(self, base: float) -> Any:
        width = self.rotated or self.head
        return (base ** -(np.arange(0, width, 2) / width)).astype(np.float32)

    def angles(self, base: float) -> str:
        """[batch, sequence, pairs]"""
        g = self.g
        return g.Mul(g.unsqueeze(g.cast(self.positions(), np.float32), 2), self.frequencies(base))

    def factors(self, base: float, part: str) -> list[str]:
        """Cosines and sines, [batch, 1, sequence, rotated width]."""
        g, angles = self.g, self.angles(base)
        if self.interleaved:
            angles = g.Reshape(g.Concat(*[g.unsqueeze(angles, 3)] * 2, axis=3), [0, 0, -1])
        else:
            angles = g.Concat(angles, angles, axis=-1)
        factors = [g.Mul(g.op(op, angles), np.float32(self.amplitude)) for op in ("Cos", "Sin")]
        return [g.unsqueeze(g.cast(factor), 1) for factor in factors]

    def rotate_half(self, x: str, width: int) -> str:
        g = self.g
        if self.interleaved:
            pair = [g.Neg(g.cut(x, 1, width, 2)), g.cut(x, 0, width, 2)]
            return g.Reshape(g.Concat(*(g.unsqueeze(y, 4) for y in pair), axis=4), g.Shape(x))
        return g.Concat(g.Neg(g.cut(x, width // 2, width)), g.cut(x, 0, width // 2), axis=-1)

    def rotate(self, x: str, part: str) -> str:
        g, base, width = self.g, self.bases[self.layer % len(self.bases)], self.rotated
        if base is None:
            return x
        cos, sin = self.factors(base, part)
        y = g.cut(x, 0, width) if width else x
        y = g.Add(g.Mul(y, cos), g.Mul(self.rotate_half(y, width or self.head), sin))
        return g.Concat(y, g.cut(x, width, self.head), axis=-1) if width else y

    def visible(self) -> str:
        g = self.g
        seen = self.rules[self.layer % len(self.rules)](self)
        if self.has_mask and self.hides_padding:
            seen = g.And(seen, g.unsqueeze(g.cast("attention_mask", bool), 1, 2))
        return g.Expand(seen, g.shape(self.rows, 1, self.new, self.total))

    def mask(self, scores: str) -> str:
        g, seen, lowest = self.g, self.visible(), float(np.finfo(self.dtype).min)
        forms = {
            "additive": lambda: g.Add(scores, g.Where(seen, 0.0, lowest)),
            "mask-first": lambda: g.Add(g.Where(seen, 0.0, lowest), scores),
            "infinite": lambda: g.Add(scores, g.Where(seen, 0.0, -np.inf)),
            "arithmetic": lambda: g.Add(scores, g.Mul(g.Sub(1.0, g.cast(seen)), lowest)),
            "ten-thousand": lambda: g.Add(scores, g.Mul(g.Sub(1.0, g.cast(seen)), -1e4)),
            "select": lambda: g.Where(seen, scores, lowest),
            "fill": lambda: g.Where(g.Not(seen), lowest, scores),
            "uint8": lambda: g.Where(g.cast(g.cast(seen, np.uint8), bool), scores, lowest),
        }
        return forms[self.mask_form]()

    def remember(self, x: str, part: str) -> str:
        """Appends to the cache, and repeats its heads for the queries."""
        g, name = self.g, f"{self.layer}.{part}"
        return self.repeat(g.Concat(f"past_key_values.{name}", x, axis=-2, out=f"present.{name}"))

    def repeat(self, x: str, axis: int = 2) -> str:
        if self.heads == self.kv_heads:
            return x
        g, groups = self.g, [self.kv_heads]
        groups.insert(axis - 1, self.heads // self.kv_heads)
        x = g.Expand(g.unsqueeze(x, axis), g.shape(self.rows, *groups, self.total, self.head))
        return g.Reshape(x, g.shape(self.rows, self.heads, self.total, self.head))

    def cap(self, scores: str) -> str:
        g = self.g
        return g.Mul(g.Tanh(g.Div(scores, self.softcap)), self.softcap) if self.softcap else scores

    def softmax(self, scores: str) -> str:
        g = self.g
        if self.sinks:
            sinks = g.Expand(g.random(1, self.heads, 1, 1), g.shape(self.rows, 1, self.new, 1))
            return g.cut(g.Softmax(g.Concat(scores, sinks, axis=-1), axis=-1), 0, -1)
        weights = g.Softmax(scores, axis=-1)
        return g.Where(g.IsNaN(weights), 0.0, weights) if self.nan_guard else weights

    def weigh(self, scores: str) -> str:
        return self.softmax(self.mask(self.cap(scores)))

    def attend(self, q: str, k: str, v: str) -> str:
        g, scale = self.g, self.head**-0.5 if self.scale is None else self.scale
        k = g.Mul(k, scale) if self.scale_on == "cached-key" else k
        k = g.Transpose(self.remember(k, "key"), perm=[0, 1, 3, 2])
        if self.scale_on == "both":
            q, k = g.Mul(q, scale**0.5), g.Mul(k, scale**0.5)
        scores = g.MatMul(g.Mul(scale, q) if self.scale_on == "query" else q, k)
        scores = g.Mul(scores, scale) if self.scale_on == "scores" else scores
        scores = g.Div(scores, 1 / scale) if self.scale_on == "divisor" else scores
        return g.MatMul(self.weigh(scores), self.remember(v, "value"))

    def attend_by_operator(self, q: str, k: str, v: str) -> str:
        names = [f"{self.layer}.key", f"{self.layer}.value"]
        past = [f"past_key_values.{name}" for name in names]
        out = [f"mixed.{self.layer}", *(f"present.{name}" for name in names)]
        attrs = {"scale": self.scale, "softcap": self.softcap or None}
        return self.g.Attention(q, k, v, self.visible(), *past, out=out, **attrs)[0]
