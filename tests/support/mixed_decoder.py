"""Random decoders whose layers are fused to different degrees, and that quantize without loss."""

from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from support.decoder import VOCAB, Decoder, causal, window

# Three even steps that include 0, so grids of 15 and 255 steps hold them, as do FP4 and FP8.
LEVELS = [-2] * 3 + [-1] * 2 + [0] * 3 + [1] * 8


@dataclass
class MixedDecoder(Decoder):
    """Random weights lose so much in four bits that any result would pass for right. These lose
    nothing, as every block of a row has all of LEVELS, times a power of two."""

    # Each layer's attention: "spelt-out", "Attention" or "GroupQueryAttention".
    forms: tuple[str, ...] = ("spelt-out", "spelt-out")
    tied: bool = False

    def matrix(self, outputs: int, inputs: int) -> np.ndarray:
        rng = self.g.rng
        blocks = rng.permuted(np.tile(LEVELS, (outputs, inputs // len(LEVELS), 1)), axis=-1)
        factors = rng.choice([-1 / 4, -1 / 8, 1 / 8, 1 / 4], (outputs, 1))
        return (blocks.reshape(outputs, inputs) * factors).astype(self.dtype)

    def embed(self) -> str:
        g = self.g
        ids = g.input("input_ids", [self.batch, "sequence"], np.int64)
        return g.Gather(g.constant(self.matrix(VOCAB, self.hidden), "table"), ids)

    def head_weight(self) -> Any:
        return self.g.Transpose("table") if self.tied else self.matrix(VOCAB, self.hidden).T

    def mix(self, q: str, k: str, v: str) -> str:
        form = self.forms[self.layer]
        if form == "GroupQueryAttention":
            return self.attend_in_groups(*map(self.join_heads, (q, k, v)))
        attend = self.attend_by_operator if form == "Attention" else self.attend
        return self.join_heads(attend(q, k, v))

    def attend_in_groups(self, q: str, k: str, v: str) -> str:
        g, names = self.g, [f"{self.layer}.key", f"{self.layer}.value"]
        last_slots = g.Sub(g.ReduceSum("attention_mask", [1], keepdims=0), 1)
        lengths = [g.cast(n, np.int32) for n in (last_slots, g.size("attention_mask", 1))]
        # The runtime takes the node for a packed one unless it knows the rank of the values.
        v = g.Reshape(v, [0, 0, -1])
        return g.GroupQueryAttention(
            *(q, k, v, *(f"past_key_values.{name}" for name in names), *lengths),
            out=[f"mixed.{self.layer}", *(f"present.{name}" for name in names)],
            domain="com.microsoft",
            num_heads=self.heads,
            kv_num_heads=self.kv_heads,
            softcap=self.softcap or None,
        )[0]


def random_decoder(random: Random) -> MixedDecoder:
    pick = random.choice
    opset, layers = pick([13, 14, 17, 18, 21, 23, 23, 24]), pick([1, 2, 2, 3])
    forms = ["spelt-out"] * 3 + ["GroupQueryAttention"] + ["Attention"] * 3 * (opset >= 23)
    return MixedDecoder(
        opset=opset,
        dtype=pick([np.float32] * 3 + [np.float16]),
        layers=layers,
        forms=tuple(random.choices(forms, k=layers)),
        tied=pick([True, False]),
        heads=2,
        kv_heads=pick([1, 2]),
        has_positions=pick([True, True, False]),
        rules=pick([(causal,), (causal,), (window(4),), (causal, window(4))]),
        mask_form=pick(["additive", "mask-first", "arithmetic", "ten-thousand", "select", "fill"]),
        bases=pick([(100.0,), (1e4,), (100.0, 1e4), (1e4, None)]),
        rotated=pick([None, None, None, 8]),
        interleaved=pick([True, False]),
        scale_on=pick(["scores", "query", "both", "divisor"]),
        softcap=pick([0.0, 0.0, 2.0]),
        sinks=pick([False, False, False, True]),
        qk_norm=pick([None, None, "whole", "before-transpose", "after-transpose"]),
        qkv=pick(["separate", "separate", "split", "sliced-vkq"]),
        biased=pick(["", "qkv", "qv"]),
        weights=pick(["folded", "folded", "checkpoint", "checkpoint", "int4-zero-points"]),
    )
