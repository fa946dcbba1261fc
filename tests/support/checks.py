"""Judges a result by ONNX Runtime, with its graph optimizer off."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from compare_decoders import DTYPES, SCENARIOS, Scenario, judge, open_model

from support.cli import GQA, LIBRARY, Result, rewrite, snapshot

# Padding ends up in the middle of a row once a right-padded prompt is continued.
NO_MID_ROW_PADDING = {name: s for name, s in SCENARIOS.items() if name != "right-padded"}
UNPADDED = {name: SCENARIOS[name] for name in ("single", "chunked", "batch")}
RUNTIME = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
VERIFY = ("--verify", "--ort-lib", RUNTIME)


def session_for(path: Path) -> onnxruntime.InferenceSession:
    """With the operator library only if the model imports it."""
    imports = onnx.load(path, load_external_data=False).opset_import
    return open_model(path, LIBRARY if any(o.domain == "rewrite" for o in imports) else None)


def evaluate(path: Path, feed: dict[str, Any]) -> list[np.ndarray]:
    return session_for(path).run(None, feed)


def random_feed(path: Path) -> dict[str, np.ndarray]:
    """Noise for every input; a symbolic size is 3."""
    rng, dtypes = np.random.default_rng(2), {**DTYPES, "tensor(double)": np.float64}
    return {
        i.name: rng.standard_normal([n if isinstance(n, int) else 3 for n in i.shape]).astype(
            dtypes[i.type]
        )
        for i in session_for(path).get_inputs()
    }


def assert_same_interface(result: Result) -> None:
    source = onnx.load(result.source, load_external_data=False)
    assert result.model.graph.input == source.graph.input
    assert result.model.graph.output == source.graph.output
    assert result.model.ir_version == source.ir_version
    assert all(opset in result.model.opset_import for opset in source.opset_import)


def assert_same_outputs(
    result: Result, feed: dict[str, Any] | None = None, tolerance: float = 1e-5
) -> None:
    """`tolerance` is relative to the largest element of each output."""
    assert_same_interface(result)
    feed = random_feed(result.source) if feed is None else feed
    pairs = zip(evaluate(result.path, feed), evaluate(result.source, feed), strict=True)
    for actual, expected in pairs:
        if expected.dtype.kind == "f":
            limit = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def disagreements(result: Result, scenarios: dict[str, Scenario] = SCENARIOS) -> dict[str, str]:
    before, after = session_for(result.source), session_for(result.path)
    verdicts = {name: judge(before, after, scenario) for name, scenario in scenarios.items()}
    return {name: text for name, text in verdicts.items() if not text.startswith("same")}


def assert_same_generation(result: Result, scenarios: dict[str, Scenario] = SCENARIOS) -> None:
    assert_same_interface(result)
    assert disagreements(result, scenarios) == {}


def assert_attention_is_left(result: Result, reason: str) -> None:
    assert result.ops[GQA] == 0
    assert reason in result.reason("gqa"), result.stdout


def assert_settled(result: Result) -> None:
    """Rewriting the result with the same options gives the same bytes."""
    again = rewrite(result.path, *result.options, output=Path("again", result.path.name))
    for name, content in snapshot(again.path.parent).items():
        assert content == (result.path.parent / name).read_bytes(), again.stdout


def long_contexts(lengths: Iterable[int]) -> dict[str, Scenario]:
    """Calls that end just before, at and just after each length, with small score matrices."""
    return {
        f"{n} tokens": Scenario(("1" * ((n - 3) % 512 + 1),), (512,) * ((n - 3) // 512) + (1,) * 5)
        for n in lengths
    }
