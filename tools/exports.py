"""Finds tiny exports, and generates with them on ONNX Runtime.

It drives decoders with any state, merged decoders and encoders, by the names that transformers,
Optimum and mobius give their inputs.
"""

import ctypes
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime as ort
from compare_decoders import DTYPES, PAST, PRESENT, Array, Scenario
from onnx import helper

SCENARIOS = {
    "single": Scenario(("1" * 19,), (1, 1, 1)),
    "chunked": Scenario(("1" * 5,), (6, 1)),
    "batch": Scenario(("1" * 7, "1" * 7), (1, 1)),
    "left-padded": Scenario(("0001111", "1111111"), (1, 1)),
    "right-padded": Scenario(("1111000", "1111111"), ()),
}
ENCODER_LENGTHS = (9, 6)
IMAGE = (3, 32, 32)
TYPES = {**DTYPES, "tensor(bfloat16)": ml_dtypes.bfloat16}


class UnfitScenarioError(Exception):
    """The model's interface rules the scenario out."""


def read_exports(places: Iterable[Path]) -> dict[str, bytes]:
    """The models in archives, folders and files, each under the name FOLDER/STEM."""
    found: dict[Path, bytes] = {}
    for place in places:
        if place.is_dir() or place.suffix == ".onnx":
            paths = place.rglob("*.onnx") if place.is_dir() else [place]
            found |= {path.absolute(): path.read_bytes() for path in paths}
            continue
        with tarfile.open(place) as archive:
            for member in archive:
                if member.name.endswith(".onnx") and (file := archive.extractfile(member)):
                    found[Path(member.name)] = file.read()
    return {f"{path.parent.name}/{path.stem}": found[path] for path in sorted(found)}


def open_session(
    model: bytes | Path, optimize: bool = False, ep: str = "cpu"
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    provider = f"{ep.upper()}ExecutionProvider"
    settings = {"use_tf32": "0"} if ep == "cuda" else {}
    session = ort.InferenceSession(model, options, [(provider, settings)], enable_fallback=False)
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not load")
    return session


def run_session(session: ort.InferenceSession, feed: dict[str, Array]) -> list[Array]:
    """As session.run() does, but with bf16 too."""

    def wrap(array: Array) -> ort.OrtValue:
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, element_type)

    def unwrap(value: ort.OrtValue) -> Array:
        size = value.tensor_size_in_bytes()
        content = ctypes.string_at(value.data_ptr(), size) if size else b""
        dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
        return np.frombuffer(content, dtype).reshape(value.shape())

    arrays = {name: np.array(array, order="C") for name, array in feed.items()}
    values = {name: wrap(array) for name, array in arrays.items()}
    return [unwrap(value) for value in session.run_with_ort_values(None, values)]


def shape_of(value: Any, batch: int, symbol: int) -> list[int]:
    """Some exporters write a fixed size as a symbol that is spelt in digits."""
    return [batch, *(int(size) if str(size).isdigit() else symbol for size in value.shape[1:])]


def present_of(past: str) -> str:
    return past.replace(PAST, "cache" if ".layers." in past else PRESENT)


def steps_for(inputs: dict[str, Any], scenario: Scenario) -> list[Array]:
    """The mask of each call's new tokens."""
    prompt = np.array([[int(c) for c in row] for row in scenario.prompt_mask])
    if not any(name.startswith(PAST) for name in inputs):
        return [prompt]
    if "use_cache_branch" in inputs and max(scenario.later_steps, default=1) > 1:
        raise UnfitScenarioError("a merged decoder's later calls were traced with one token")
    if inputs["input_ids"].shape[1] != 1:
        return [prompt, *(np.ones((len(prompt), n), int) for n in scenario.later_steps)]
    if not prompt.all():
        raise UnfitScenarioError("one token a call leaves no room for padding")
    return [prompt[:, :1]] * (prompt.shape[1] + sum(scenario.later_steps))


def other_inputs(inputs: dict[str, Any], batch: int, rng: np.random.Generator) -> dict[str, Array]:
    """Sound, images and an encoder's results, which are the same in every call."""
    longest = max(ENCODER_LENGTHS)
    feed: dict[str, Array] = {
        "encoder_attention_mask": np.arange(longest) < np.array(ENCODER_LENGTHS)[:batch, None],
        "pixel_values": rng.standard_normal((batch, *IMAGE)),
    }
    for name in sorted(inputs.keys() & {"encoder_hidden_states", "input_features"}):
        feed[name] = rng.standard_normal(shape_of(inputs[name], batch, longest))
    return feed


def generate(model: ort.InferenceSession, scenario: Scenario, seed: int = 0) -> Array:
    """The logits, or else the first output, for every real token of every call, one row each."""
    rng = np.random.default_rng(seed)
    inputs = {value.name: value for value in model.get_inputs()}
    names = [value.name for value in model.get_outputs()]
    steps = steps_for(inputs, scenario)
    batch = len(steps[0])
    others = other_inputs(inputs, batch, rng)
    state = {n: np.zeros(shape_of(v, batch, 0)) for n, v in inputs.items() if n.startswith(PAST)}
    mask, rows = steps[0][:, :0], []
    for step in steps:
        is_first = mask.size == 0
        mask = np.hstack([mask, step])
        known = {
            "input_ids": rng.integers(3, 64, step.shape),
            "token_type_ids": np.zeros_like(step),
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -step.shape[1] :],
            "use_cache_branch": np.array([not is_first]),
            **others,
            **state,
        }
        outputs = run_session(model, {n: known[n].astype(TYPES[v.type]) for n, v in inputs.items()})
        for name in state:
            if is_first or ".encoder." not in name:
                state[name] = outputs[names.index(present_of(name))]
        main = outputs[names.index("logits") if "logits" in names else 0]
        rows.append(main[step == 1] if "input_ids" in inputs else np.vstack(list(main)))
    return np.vstack(rows).astype(np.float64)
