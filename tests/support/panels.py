"""The weights of librewrite_ops.so in numpy, by their description in docs/kernels.md.

Tests and benchmarks hold the kernels and the passes against this.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

Array = NDArray[Any]
FORMATS = ("int3", "int4", "int5", "int6", "int8", "mxfp4", "nvfp4", "mxfp8")
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": bfloat16}
PLANES = {3: (2, 1), 4: (4,), 5: (4, 1), 6: (4, 2), 8: (8,)}


def minifloats(exponent_bits: int, mantissa_bits: int) -> Array:
    """The value of every code: a sign, a biased exponent and a mantissa, with subnormals."""
    exponent, mantissa = np.divmod(
        np.arange(1 << exponent_bits + mantissa_bits), 1 << mantissa_bits
    )
    bias = (1 << exponent_bits - 1) - 1
    sizes = ((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([sizes, -sizes])


E2M1 = minifloats(2, 1)
E4M3 = np.where(np.arange(256) % 128 == 127, np.nan, minifloats(4, 3))


@dataclass(frozen=True)
class Layout:
    """What QuantizedMatMul's attributes say of its weight."""

    format: str
    dtype: str
    n: int
    k: int
    block_size: int = 0  # 0 for the format's usual one
    factor: float = 3 / 2**14  # of the FP4 formats

    @property
    def bits(self) -> int:
        return int(self.format[-1])

    @property
    def block(self) -> int:
        return self.block_size or (16 if self.format == "nvfp4" else 32)

    @property
    def is_affine(self) -> bool:
        return self.format.startswith("int")

    def decode(self, panels: Array) -> Array:
        """[N, K] in fp64."""
        strips = panels.reshape(-1, panels.shape[2] // 4)
        count, blocks = len(strips), 64 // self.block
        words, rest = strips[:, : 128 * self.bits].copy().view("<u4"), strips[:, 128 * self.bits :]
        words = words.reshape(count, self.bits, 4, 8)
        codes = np.zeros((count, 8, 2, 8, 4, 2), np.uint8)  # g, pair % 2, pair // 2, t, half
        done = 0
        for width in PLANES[self.bits]:
            for pair, half in np.ndindex(16, 2):
                word, place = divmod(pair, 16 // width)
                field = words[:, done + word] >> place * width + 16 * half & (1 << width) - 1
                part = (field << done).astype(np.uint8).swapaxes(1, 2)
                codes[:, :, pair % 2, pair // 2, :, half] |= part
            done += width

        def per_block(values: Array) -> Array:
            return values.reshape(count, blocks, 16, 1).swapaxes(1, 2).astype(np.float64)

        rows_of_blocks = codes.reshape(count, 16, blocks, self.block)
        if self.is_affine:
            scales, zeros = np.split(rest, [-16 * blocks], axis=1)
            values = rows_of_blocks - per_block(zeros)
            values *= per_block(scales.copy().view(TYPES[self.dtype]))
        else:
            scales = E4M3[rest] * self.factor if self.bits == 4 else 2.0 ** (rest - 127.0)
            values = (E2M1 if self.bits == 4 else E4M3)[rows_of_blocks] * per_block(scales)
        rows, columns = panels.shape[:2]
        whole = values.reshape(rows, columns, 64, 64).swapaxes(1, 2).reshape(64 * rows, -1)
        return np.asarray(whole[: self.n, : self.k])

    def random(self, rng: np.random.Generator) -> Array:
        """Panels with every code in use, whose weights are around 0.1. Padding is random too."""
        shape = (-(-self.n // 64), -(-self.k // 64), 4)
        per_block = (*shape, 1024 // self.block)
        codes = rng.integers(0, 256, (*shape, 128 * self.bits), np.uint8)
        if self.is_affine:
            scales = rng.uniform(0.1, 0.4, per_block) * rng.choice([-1, 1], per_block)
            stored: Array = (scales / 2**self.bits).astype(TYPES[self.dtype])
            rest = [stored.view(np.uint8), rng.integers(0, 2**self.bits, per_block, np.uint8)]
        elif self.bits == 4:
            codes_of_scales = rng.integers(0, 127, per_block, np.uint8)
            rest = [codes_of_scales & 0x78 if self.format == "mxfp4" else codes_of_scales]
        else:
            rest = [rng.integers(115, 119, per_block, np.uint8)]
        if self.format == "mxfp8":
            codes[codes % 128 == 127] = 0
        return np.concatenate([codes, *rest], axis=-1).reshape(*shape[:2], -1)


def router_terms(weight: Array) -> Array:
    """RouterMatMul's weight, from an f32 [N, K]."""
    rest = np.pad(weight, ((0, 0), (0, -weight.shape[1] % 8)))
    terms = []
    for _ in range(3):
        terms.append(rest.astype(bfloat16))
        rest = rest - terms[-1].astype(np.float32)
    return np.stack(terms)
