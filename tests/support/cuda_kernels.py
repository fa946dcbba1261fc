"""Calls the CUDA kernels on PyTorch's tensors, without ONNX Runtime, and times CUDA graphs."""

import ctypes as c
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from support import panels
from support.panels import Layout

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}
DTYPE_NUMBERS = {torch.float16: 10, torch.bfloat16: 16}
ROUNDING = {"f16": 2.0**-11, "bf16": 2.0**-8}
EPSILON = 1e-5
BEYOND_L2 = 160 << 20


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Gemm(c.Structure):
    """This and the next three mirror the structs of the same names in kernels/."""

    _fields_ = [
        *fields(c.c_void_p, "format x weight bias gain gate_weight residual y"),
        *fields(c.c_int, "m n k block_size"),
        *fields(c.c_float, "factor gate_factor epsilon"),
        *fields(c.c_int, "dtype scale_dtype"),
        *fields(c.c_bool, "is_weight_constant is_router may_round_x"),
    ]


class Plan(c.Structure):
    _fields_ = [
        *fields(c.c_int, "tile_m tile_n splits stages panels_per_stage teams tail_rows"),
        *fields(c.c_bool, "pairs_gate is_alone is_gemv overlaps"),
    ]

    def numbers(self) -> list[int]:
        return [getattr(self, field[0]) for field in self._fields_]


class Footprint(c.Structure):
    _fields_ = [
        *fields(c.c_int64, "m_tiles n_tiles"),
        *fields(c.c_int, "threads x_panel_bytes stage_bytes shared_bytes"),
        *fields(c.c_int64, "x_scratch_bytes partials_bytes"),
    ]


class AttentionStep(c.Structure):
    _fields_ = [
        *fields(c.c_void_p, "qkv positions cos sin keys values y"),
        *fields(c.c_int, "batch heads kv_heads head_size slots rotary_size table_rows window"),
        *fields(c.c_float, "scale softcap"),
        ("dtype", c.c_int),
        ("is_interleaved", c.c_bool),
    ]


def address(tensor: Any) -> int | None:
    return None if tensor is None else int(tensor.data_ptr())


def current_stream() -> c.c_void_p:
    return c.c_void_p(torch.cuda.current_stream().cuda_stream)


def load(build: Path, flavour: str = "all") -> Any:
    library = c.CDLL(str(build / "bench" / f"libdirect_{flavour}.so"))
    for function in library.direct_plan, library.direct_run, library.direct_attend:
        function.restype = c.c_char_p
    torch.cuda.set_stream(torch.cuda.Stream())
    torch.zeros(1, device="cuda")
    return library


def on_device(array: Any) -> Any:
    if array.dtype == panels.TYPES["bf16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).cuda()
    return torch.from_numpy(array).cuda()


@dataclass
class Call:
    """A MatMul of `x` with any weight of one layout, or with a router's if that is None."""

    library: Any
    layout: Layout | None
    x: Any
    y: Any
    bias: Any = None
    plan: Any = None
    gain: Any = None
    gate_weight: Any = None
    residual: Any = None

    def __post_init__(self) -> None:
        layout, self.plan, self.footprint = self.layout, self.plan or Plan(), Footprint()
        operands = "x", "y", "bias", "gain", "gate_weight", "residual"
        factor = layout.factor if layout and "fp4" in layout.format else 1
        self.gemm = Gemm(
            **{name: address(getattr(self, name)) for name in operands},
            **dict.fromkeys(("dtype", "scale_dtype"), DTYPE_NUMBERS[self.x.dtype]),
            **dict(zip("mnk", (*self.y.shape, self.x.shape[1]), strict=True)),
            block_size=layout.block if layout else 0,
            factor=factor,
            gate_factor=factor,
            epsilon=EPSILON,
            is_weight_constant=True,
        )
        name = layout.format.encode() if layout else None
        places = c.byref(self.gemm), name, c.byref(self.plan), c.byref(self.footprint)
        if error := self.library.direct_plan(*places):
            raise ValueError(error.decode())
        size = self.footprint.x_scratch_bytes + self.footprint.partials_bytes
        self.scratch = torch.empty(size, dtype=torch.uint8, device="cuda")
        self.rest = [c.c_void_p(self.scratch.data_ptr()), current_stream()]

    def __call__(self, weight: Any) -> None:
        self.gemm.weight = weight.data_ptr()
        if error := self.library.direct_run(c.byref(self.gemm), c.byref(self.plan), *self.rest):
            raise RuntimeError(error.decode())


def attend(library: Any, tensors: dict[str, Any], **settings: Any) -> None:
    """Runs a decode step. Both dictionaries go by the fields of AttentionStep."""
    batch, kv_heads, slots, size = tensors["keys"].shape
    rows, half = tensors["cos"].shape if "cos" in tensors else (0, 0)
    step = AttentionStep(
        **{name: address(tensor) for name, tensor in tensors.items()},
        **({"scale": size**-0.5} | settings),
        batch=batch,
        heads=tensors["y"].shape[1] // size,
        kv_heads=kv_heads,
        head_size=size,
        slots=slots,
        rotary_size=2 * half,
        table_rows=rows,
        dtype=DTYPE_NUMBERS[tensors["y"].dtype],
    )
    if error := library.direct_attend(c.byref(step), current_stream()):
        raise RuntimeError(error.decode())


def copies_beyond_l2(size: int) -> int:
    return max(2, -(-BEYOND_L2 // size))


def turns_for(copies: int) -> int:
    """How often a graph goes through its weights, so that its launch is a small part of it."""
    return 2 if copies <= 2 else -(-24 // copies)


def random_weights(layout: Layout) -> list[Any]:
    """Distinct buffers, which repeat 64 random outputs."""
    part = Layout(layout.format, layout.dtype, 64, layout.k).random(np.random.default_rng(0))
    whole = on_device(part).repeat(-(-layout.n // 64), 1, 1)
    return [whole.clone() for _ in range(copies_beyond_l2(whole.numel()))]


def microseconds(call: Callable[[Any], Any], weights: Sequence[Any], replays: int = 9) -> float:
    """Of one call, in the median replay of a graph that goes through all the weights."""
    turns = list(weights) * turns_for(len(weights))
    call(weights[-1])
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for weight in turns:
        call(weight)
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    times = [a.elapsed_time(b) for a, b in zip(events, events[1:], strict=False)]
    return float(1000 * statistics.median(times) / len(turns))
