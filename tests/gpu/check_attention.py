"""The cases of check_kernels.py for the decode step of attention."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from support.cuda_kernels import ROUNDING, TYPES, attend


@dataclass(frozen=True)
class Step:
    positions: tuple[int, ...]
    heads: int = 8
    kv_heads: int = 2
    size: int = 128
    rotated_share: float = 1
    is_interleaved: bool = False
    window: int = 0
    softcap: float = 0
    slots: int = 1300


FORMS = [
    *(Step((position,)) for position in (0, 1, 15, 16, 17, 127, 128, 513, 1024, 1299)),
    # These batches take 8, 4, 2 and 1 splits.
    *(Step(tuple(range(5, 1300, 1300 // batch))[:batch]) for batch in (3, 12, 30, 70)),
    *(Step((40, 700), heads, kv) for heads, kv in ((1, 1), (9, 3), (14, 2), (16, 2), (20, 1))),
    *(Step((40, 700), window=window) for window in (1, 16, 41, 42, 300)),
    *(
        Step((0, 700), rotated_share=share, is_interleaved=is_interleaved)
        for share, is_interleaved in itertools.product((0, 0.25, 1), (False, True))
    ),
    Step((40, 700), softcap=1.5),
]


def rotated(step: Step, x: Any, cos: Any, sin: Any) -> Any:
    width = 2 * len(cos)
    first = slice(0, width, 2) if step.is_interleaved else slice(width // 2)
    second = slice(1, width, 2) if step.is_interleaved else slice(width // 2, width)
    y = x.clone()
    y[:, first] = x[:, first] * cos - x[:, second] * sin
    y[:, second] = x[:, second] * cos + x[:, first] * sin
    return y


def random_tensors(step: Step, dtype: Any) -> dict[str, Any]:
    """Slots that are not in use yet hold NaN."""
    batch, half = len(step.positions), int(step.size * step.rotated_share) // 2
    positions = torch.tensor(step.positions, dtype=torch.int32, device="cuda")
    is_free = torch.arange(step.slots, device="cuda")[:, None] >= positions[:, None, None, None]
    cache = torch.randn(2, batch, step.kv_heads, step.slots, step.size, device="cuda")
    angles = 9 * torch.rand(step.slots, half, device="cuda")
    floats = {
        "qkv": 2 * torch.randn(batch, step.heads + 2 * step.kv_heads, step.size, device="cuda"),
        "cos": angles.cos(),
        "sin": angles.sin(),
        "keys": cache[0].masked_fill(is_free, torch.nan),
        "values": cache[1].masked_fill(is_free, torch.nan),
        "y": torch.full((batch, step.heads * step.size), torch.nan, device="cuda"),
    }
    return {name: tensor.to(dtype) for name, tensor in floats.items()} | {"positions": positions}


def expected_tensors(step: Step, given: dict[str, Any]) -> dict[str, Any]:
    t = {name: tensor.double() for name, tensor in given.items()}
    for row, position in enumerate(step.positions):
        q, k, v = t["qkv"][row].split([step.heads, step.kv_heads, step.kv_heads])
        q, k = (rotated(step, x, t["cos"][position], t["sin"][position]) for x in (q, k))
        q, k = (x.to(given["qkv"].dtype).double() for x in (q, k))
        t["keys"][row, :, position], t["values"][row, :, position] = k, v
        seen = slice(max(0, position + 1 - (step.window or step.slots)), position + 1)
        scores = q.view(step.kv_heads, -1, step.size) @ t["keys"][row, :, seen].mT * step.size**-0.5
        if step.softcap:
            scores = step.softcap * (scores / step.softcap).tanh()
        t["y"][row] = (scores.softmax(-1) @ t["values"][row, :, seen]).flatten()
    return t


def run(library: Any, step: Step, given: dict[str, Any]) -> dict[str, Any]:
    tensors = {name: tensor.clone() for name, tensor in given.items()}
    settings = {name: getattr(step, name) for name in ("is_interleaved", "window", "softcap")}
    attend(library, tensors, **settings)
    return tensors


def same_bits(a: Any, b: Any) -> bool:
    return bool(a.view(torch.int16).equal(b.view(torch.int16)))


def error_of(library: Any, step: Step, dtype: str) -> float:
    """RoPE's results are rounded in the reference too. The softmax and the result are not."""
    given = random_tensors(step, TYPES[dtype])
    expected = expected_tensors(step, given)
    actual, again = run(library, step, given), run(library, step, given)
    errors = []
    for name, roundings in ("keys", 1), ("values", 1), ("y", 2):
        have, want = actual[name].double().view(-1, step.size), expected[name].view(-1, step.size)
        if not same_bits(actual[name], again[name]) or not have.isnan().equal(want.isnan()):
            return float("inf")
        shares = (have - want).norm(dim=1) / want.norm(dim=1) / (roundings * ROUNDING[dtype])
        errors.append(shares.nan_to_num().max().item())
    return float(max(errors))


def check_attention(library: Any, few: bool) -> Iterator[tuple[str, float]]:
    for form, size, dtype in itertools.product(FORMS[:: 4 if few else 1], (64, 128), TYPES):
        step = replace(form, size=size)
        yield f"{step}, {dtype}", error_of(library, step, dtype)
    outside = Step((-1, 1300, 1 << 30))
    given = random_tensors(outside, torch.float16)
    result = run(library, outside, given | {"y": given["y"].nan_to_num()})
    is_refused = result["y"].isnan().all() and same_bits(result["keys"], given["keys"])
    yield "positions outside the cache", 0 if is_refused else float("inf")
