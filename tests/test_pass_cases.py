"""The cases in passes/ are valid ONNX, and each expected model computes what its original does.

unit/test_passes.c describes the format. One more directive is read here:

    # NO-CPU: why ONNX Runtime's CPU provider cannot run the case
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

FOLDER = Path(__file__).parent / "passes"
CASES = sorted(FOLDER.glob("*/*.onnxtxt"))
HALF_TENSOR = re.compile(r"\b(b?float16)((?:\[[\d,]*\])? (?:\S+ = )?)\{([^}]*)\}")

# A prompt, one more token, and several more. Any other named size is 2.
SCENARIOS = [
    {"batch": 2, "seq": 3, "past": 0, "total": 3},
    {"batch": 2, "seq": 1, "past": 4, "total": 5},
    {"batch": 1, "seq": 3, "past": 2, "total": 5},
]

each_case = pytest.mark.parametrize("case", CASES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def as_bit_patterns(tensor: re.Match[str]) -> str:
    """The official parser takes 16-bit floats only as their bits."""
    name, middle, numbers = tensor.groups()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper()))
    bits = np.array(numbers.split(","), np.float32).astype(dtype).view(np.uint16)
    return f"{name}{middle}{{{','.join(map(str, bits))}}}"


def models_in(text: str) -> list[onnx.ModelProto]:
    halves = re.split(r"^# EXPECT.*$", HALF_TENSOR.sub(as_bit_patterns, text), flags=re.MULTILINE)
    return [onnx.parser.parse_model(half) for half in halves]


def fill_inputs(
    model: onnx.ModelProto, size_of: Callable[[str], int], meanings: dict[str, Any], seed: int
) -> Arrays:
    """Random, but for the inputs whose names give them a meaning."""
    random, inputs = np.random.default_rng(seed), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [size_of(d.dim_param) if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        drawn = random.normal(size=shape) if dtype.kind == "f" else random.integers(2, size=shape)
        inputs[value.name] = np.full(shape, meanings.get(value.name, drawn), dtype)
    return inputs


def make_inputs(model: onnx.ModelProto, sizes: dict[str, int], seed: int) -> Arrays:
    meanings = {
        "flag": seed % 2,
        "mask": 1,
        "positions": np.arange(sizes["past"], sizes["total"]),
        "last_slots": sizes["total"] - 1,
        "length": sizes["total"],
    }
    return fill_inputs(model, lambda name: sizes.get(name, 2), meanings, seed)


def load(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def run(model: onnx.ModelProto) -> list[Arrays]:
    session = load(model)
    names = [value.name for value in model.graph.output]
    return [
        dict(zip(names, session.run(names, make_inputs(model, sizes, seed)), strict=True))
        for seed, sizes in enumerate(SCENARIOS)
    ]


@each_case
def test_interface_is_kept(case: Path) -> None:
    original, *rest = models_in(case.read_text())
    assert original.graph.output
    for expected in rest:
        assert expected.graph.input == original.graph.input
        assert expected.graph.output == original.graph.output


@each_case
def test_results_are_kept(case: Path) -> None:
    text = case.read_text()
    if excuse := re.search(r"^# NO-CPU: (.+)$", text, re.MULTILINE):
        pytest.skip(f"NO-CPU: {excuse[1]}")
    # A model that is to stay unchanged runs too: a refusal of nonsense would prove nothing.
    original, *rest = map(run, models_in(text))
    for expected in rest:
        for before, after in zip(original, expected, strict=True):
            for name, result in before.items():
                tolerance = 4e-3 if result.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(
                    after[name], result, rtol=tolerance, atol=tolerance, err_msg=name, strict=True
                )


@pytest.mark.parametrize(
    ("name", "row"),
    [("right_padding", [1, 1, 0]), ("any_padding", [1, 1, 0]), ("any_padding", [0, 1, 1])],
)
def test_real_tokens_of_a_padded_prompt_are_kept(name: str, row: list[int]) -> None:
    models = models_in((FOLDER / "gqa" / f"{name}.onnxtxt").read_text())
    mask = np.array([row, [1, 1, 1]], np.int64)
    inputs = make_inputs(models[0], SCENARIOS[0], seed=0) | {"mask": mask}
    before, after = (load(model).run(["y"], inputs)[0][mask == 1] for model in models)
    np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-5)
