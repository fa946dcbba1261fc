#!/usr/bin/env python3
"""Rewrite each of ONNX's backend tests that ONNX Runtime passes, and run the result in its place.

  plain     no options: the expected outputs, and no warning
  folded    the same with every tensor input made a constant, and with the outputs' shapes
  symbolic  as folded, with symbolic sizes, and only int64 inputs made constants
  f16       --dtype f16: the expected outputs, as far as rounding leaves them determined
  f16-io    as f16, with --keep-io-types
  qnn       --ep qnn, which lowers the most: the expected outputs, or a refusal to lower
  standard  as qnn, with --ep onnx-standard

Prints a line for each failure, and exits 1 if there is any.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from backend_cases import (
    Case,
    operator_cases,
    stored_cases,
    with_constant_inputs,
    with_symbolic_sizes,
)
from compare_decoders import Array
from exports import open_session
from sweep_exports import F16_ROUNDING, one_line

RANDOM = {"Bernoulli", "RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike"}
LEAST_ATOL = 1e-6  # Another order of f32 operations leaves this much of a zero.
F16_TOLERANCE = 1e-2  # of an output's largest element
F16_LARGEST = float(np.finfo(np.float16).max)
DRAWS = 8


def assert_same(actual: Any, expected: Any, rtol: float, atol: float) -> None:
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, rtol, atol)
    elif expected is None or actual is None:
        assert actual is expected, "only one value is empty"
    elif expected.dtype.kind in "OUS":
        assert actual.tolist() == expected.tolist(), "strings differ"
    elif expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)


def check_exactly(model: bytes, case: Case) -> None:
    assert_same(open_session(model).run(None, case.feed), case.expected, case.rtol, case.atol)


def tensors_in(value: Any) -> list[Array]:
    if isinstance(value, list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [] if value is None else [value]


def map_floats(value: Any, change: Callable[[Array], Array]) -> Any:
    if isinstance(value, list):
        return [map_floats(item, change) for item in value]
    return np.asarray(change(value)) if value is not None and value.dtype.kind == "f" else value


def is_near(actual: Array, expected: Array) -> Array:
    """For each element, whether it is right to f16's precision, or has no value in f16."""
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind != "f":
        return np.asarray(actual.astype(expected.dtype) == expected)
    is_too_large = np.isfinite(expected) & (np.abs(expected) > F16_LARGEST)
    largest = np.abs(expected[np.isfinite(expected) & ~is_too_large]).max(initial=0)
    room = F16_TOLERANCE * float(largest) + LEAST_ATOL
    return np.asarray(np.isclose(actual, expected, 0, room, equal_nan=True) | is_too_large)


def neighbours(case: Case, feed: dict[str, Any]) -> Iterator[list[Array]]:
    """What the original gives for the rounded inputs, and for others as near to the true ones."""
    original, rng = open_session(case.model.SerializeToString()), np.random.default_rng(0)

    def disturb(x: Array) -> Array:
        return np.asarray(x * (1 + F16_ROUNDING * rng.uniform(-2, 2, x.shape)), x.dtype)

    def widen(name: str) -> Any:
        originals = iter(tensors_in(case.feed[name]))
        return map_floats(feed[name], lambda x: x.astype(next(originals).dtype))

    yield tensors_in(original.run(None, {name: widen(name) for name in feed}))
    for _ in range(DRAWS):
        disturbed = {name: map_floats(value, disturb) for name, value in case.feed.items()}
        yield tensors_in(original.run(None, disturbed))


def check_loosely(model: bytes, case: Case) -> None:
    """An element may be wrong only if rounding the inputs can make the original's wrong too."""
    session = open_session(model)
    halves = {value.name for value in session.get_inputs() if "(float16)" in value.type}
    feed = {
        name: map_floats(value, lambda x: x.astype(np.float16)) if name in halves else value
        for name, value in case.feed.items()
    }
    outputs, wanted = tensors_in(session.run(None, feed)), tensors_in(case.expected)
    for index, (actual, expected) in enumerate(zip(outputs, wanted, strict=True)):
        if actual.shape == expected.shape and is_near(actual, expected).all():
            continue
        others = [tensors[index] for tensors in neighbours(case, feed)]
        if any(other.shape != expected.shape for other in others):
            expected, others = others[0], []  # Only the rounded inputs tell the shape.
        is_wrong = ~is_near(actual, expected)
        for other in others:
            is_wrong = is_wrong & is_near(other, expected)
        assert not is_wrong.any(), f"output {index}: {actual[is_wrong]}, not {expected[is_wrong]}"


@dataclass(frozen=True)
class Mode:
    options: tuple[str, ...] = ()
    vary: Callable[[Case], Case] | None = None
    check: Callable[[bytes, Case], None] = check_exactly
    refusal: str | None = None  # the words of one that is in order


MODES = {
    "plain": Mode(),
    "folded": Mode(vary=with_constant_inputs),
    "symbolic": Mode(vary=with_symbolic_sizes),
    "f16": Mode(("--dtype", "f16"), check=check_loosely),
    "f16-io": Mode(("--dtype", "f16", "--keep-io-types"), check=check_loosely),
    "qnn": Mode(("--ep", "qnn"), refusal="cannot be lowered"),
    "standard": Mode(("--ep", "onnx-standard"), refusal="cannot be lowered"),
}


def complaint(check: Callable[[bytes, Case], None], model: bytes, case: Case) -> str | None:
    try:
        with np.errstate(all="ignore"):
            check(model, case)
    except Exception as error:  # The runtime's errors share no narrower base class.
        return one_line(error) or type(error).__name__
    return None


def passes_as_it_is(case: Case) -> bool:
    return not complaint(check_exactly, case.model.SerializeToString(), case)


@dataclass
class Sweep:
    binary: Path
    counts: Counter[str] = field(default_factory=Counter)

    def failure(self, case: Case, mode: Mode, folder: Path) -> str | None:
        source, result = folder / "model.onnx", folder / "result.onnx"
        source.write_bytes(given := case.model.SerializeToString())
        result.unlink(missing_ok=True)
        command = [str(self.binary), "--quiet", *mode.options, str(source), "-o", str(result)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
        if done.returncode == 2 and mode.refusal and mode.refusal in done.stderr:
            self.counts["refused"] += 1
            return None
        if done.returncode or (done.stderr and not mode.options):
            return f"exit {done.returncode}: {one_line(done.stderr)}"
        written = result.read_bytes()
        self.counts["unchanged" if written == given else "changed"] += 1
        if written == given:
            return None
        return complaint(mode.check, written, replace(case, atol=max(case.atol, LEAST_ATOL)))

    def failures(self, modes: Iterator[list[str]], name_parts: Sequence[str] = ()) -> Iterator[str]:
        """Each case takes the next list of `modes`."""
        with tempfile.TemporaryDirectory() as folder:
            for case in chain(stored_cases(), operator_cases()):
                is_chosen = any(part in case.name for part in name_parts or [""])
                is_random = any(node.op_type in RANDOM for node in case.model.graph.node)
                if not is_chosen or is_random or not passes_as_it_is(case):
                    continue
                self.counts["cases"] += 1
                for name in next(modes):
                    mode = MODES[name]
                    variant = mode.vary(case) if mode.vary else case
                    fault = self.failure(variant, mode, Path(folder))
                    if fault and passes_as_it_is(variant):
                        yield f"{case.name} [{name}]: {fault}"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rewrite", type=Path, default="build/rewrite", help="the binary")
    parser.add_argument("--name", action="append", help="a part of a case's name; repeatable")
    parser.add_argument("--mode", action="append", choices=MODES, help="repeatable; all by default")
    args = parser.parse_args(argv)

    ort.set_default_logger_severity(4)
    sweep, failed = Sweep(args.rewrite), 0
    for line in sweep.failures(repeat(args.mode or list(MODES)), args.name or ()):
        print(line, flush=True)
        failed += 1
    if not sweep.counts:
        parser.error("the runtime passes no such case")
    print(*(f"{count} {what}," for what, count in sweep.counts.items()), failed, "failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
