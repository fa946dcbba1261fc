"""The cases in passes/ are valid ONNX, and each expected model computes what its original does.
JUDGES says what that means for a pass that rounds, or changes the inputs and outputs.

unit/test_passes.c describes the format. One more directive is read here:

    # NO-CPU: why ONNX Runtime's CPU provider cannot run the case
"""

import json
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
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from support import cli

Arrays = dict[str, NDArray[Any]]
Judge = Callable[[onnx.ModelProto, onnx.ModelProto], None]

FOLDER = Path(__file__).parent / "passes"
CASES = sorted(FOLDER.glob("*/*.onnxtxt"))
HALF_TENSOR = re.compile(r"\b(b?float16)((?:\[[\d,]*\])? (?:\S+ = )?)\{([^}]*)\}")

# A prompt, one more token, and several more. Any other named size is 2.
SCENARIOS = [
    {"batch": 2, "seq": 3, "past": 0, "total": 3},
    {"batch": 2, "seq": 1, "past": 4, "total": 5},
    {"batch": 1, "seq": 3, "past": 2, "total": 5},
]

CHANGE_THE_INTERFACE = {"dtype", "static-cache", "fp8-kv-cache", "last-token-logits"}
CACHE_LENGTH_AXIS = 2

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
    if any(opset.domain == "rewrite" for opset in model.opset_import):
        options.register_custom_ops_library(str(cli.LIBRARY))
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def scenario_inputs(model: onnx.ModelProto) -> list[Arrays]:
    return [make_inputs(model, sizes, seed) for seed, sizes in enumerate(SCENARIOS)]


def run(session: ort.InferenceSession, inputs: Arrays) -> Arrays:
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_close(after: Arrays, before: Arrays) -> None:
    for name, result in before.items():
        tolerance = 4e-3 if result.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(
            after[name], result, rtol=tolerance, atol=tolerance, err_msg=name, strict=True
        )


def judge_same(
    original: onnx.ModelProto, expected: onnx.ModelProto, calls: list[Arrays] | None = None
) -> None:
    before, after = load(original), load(expected)
    for inputs in calls or scenario_inputs(original):
        assert_close(run(after, inputs), run(before, inputs))


def judge_quantized(original: onnx.ModelProto, expected: onnx.ModelProto) -> None:
    """The cases' weights are exact in their format. accuracy_level 4 also rounds each block of 16
    activations to int8, so these are multiples of 1/64, and the largest of a block is 127/64."""
    calls = scenario_inputs(original)
    for inputs in calls:
        if "x" in inputs:
            inputs["x"] = np.round(inputs["x"] * 64).clip(-127, 127) / 64
            inputs["x"][..., ::16] = 127 / 64
    judge_same(original, expected, calls)


def judge_dtype(original: onnx.ModelProto, expected: onnx.ModelProto) -> None:
    """Inputs are small multiples of 1/4, whose products with the cases' weights are exact even in
    bfloat16. The CPU provider has no MatMul for that type, so ONNX's evaluator stands in."""
    onnx.checker.check_model(expected, full_check=True)
    types = {value.name: value.type.tensor_type.elem_type for value in expected.graph.input}
    is_bfloat16 = onnx.TensorProto.BFLOAT16 in types.values()
    before = load(original)
    after = ReferenceEvaluator(expected) if is_bfloat16 else load(expected)
    for drawn in scenario_inputs(original):
        inputs = {name: (np.round(x * 4.0) / 4).astype(x.dtype) for name, x in drawn.items()}
        converted = {
            name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name]))
            for name, x in inputs.items()
        }
        (wanted,), (result,) = before.run(None, inputs), after.run(None, converted)
        assert_close({"y": result.astype(np.float16)}, {"y": wanted.astype(np.float16)})


def zero_padded(array: NDArray[Any], axis: int, length: int) -> NDArray[Any]:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, length - array.shape[axis])
    return np.pad(array, widths)


def judge_static_cache(
    original: onnx.ModelProto, expected: onnx.ModelProto, widens_mask: bool = False
) -> None:
    """The past fills the first slots of a zeroed cache, and the present is in the first slots."""
    before, after = load(original), load(expected)
    shapes = {value.name: value.shape for value in after.get_inputs()}
    slots = shapes["past_key"][CACHE_LENGTH_AXIS]
    for inputs in scenario_inputs(original):
        total = inputs["mask"].shape[1]
        static = inputs | {
            name: zero_padded(inputs[name], CACHE_LENGTH_AXIS, slots)
            for name in ("past_key", "past_value")
        }
        if widens_mask:
            static["mask"] = zero_padded(inputs["mask"], 1, slots)
        results = run(after, static)
        for name in ("present_key", "present_value"):
            assert results[name].shape[CACHE_LENGTH_AXIS] == slots
            results[name] = results[name][:, :, :total]
        assert_close(results, run(before, inputs))


def judge_fp8_cache(_: onnx.ModelProto, expected: onnx.ModelProto) -> None:
    """Only CUDA has the kernel, so gpu/check_models.py runs this pass's results. The runtime looks
    for kernels after it has checked the graph against the schemas, so here it must get that far."""
    # The CPU provider has no fp8 Shape in opset 19 either, though CUDA has.
    with pytest.raises(NoKernel, match=r"GroupQueryAttention|Shape\(19\)"):
        load(expected)


def judge_last_token(original: onnx.ModelProto, expected: onnx.ModelProto) -> None:
    before, after = load(original), load(expected)
    for inputs in scenario_inputs(original):
        whole = run(before, inputs)
        assert_close(run(after, inputs), whole | {"logits": whole["logits"][:, -1:]})


JUDGES: dict[str, Judge] = {
    "dtype": judge_dtype,
    "quantize": judge_quantized,
    "static-cache": judge_static_cache,
    "fp8-kv-cache": judge_fp8_cache,
    "last-token-logits": judge_last_token,
}


def models_of(folder: str, name: str) -> list[onnx.ModelProto]:
    return models_in((FOLDER / folder / f"{name}.onnxtxt").read_text())


def pass_judged(case: Path) -> str:
    """A case may need a static cache for its own pass to act on."""
    is_guard_of_static = case.parent.name == "guard" and "static-cache" in case.read_text()
    return "static-cache" if is_guard_of_static else case.parent.name


def test_every_pass_has_cases() -> None:
    passes = json.loads(cli.run("list", "passes", "--json").stdout)["passes"]
    assert {case.parent.name for case in CASES} == {each["name"] for each in passes}


@each_case
def test_interface_is_kept(case: Path) -> None:
    original, *rest = (model.graph for model in models_in(case.read_text()))
    assert original.output
    for expected in rest:
        for after, before in ((expected.input, original.input), (expected.output, original.output)):
            if pass_judged(case) in CHANGE_THE_INTERFACE:
                assert [value.name for value in after] == [value.name for value in before]
            else:
                assert after == before


@each_case
def test_results_are_kept(case: Path) -> None:
    text = case.read_text()
    if excuse := re.search(r"^# NO-CPU: (.+)$", text, re.MULTILINE):
        pytest.skip(f"NO-CPU: {excuse[1]}")
    original, *rest = models_in(text)
    # A model that is to stay unchanged runs too: a refusal of nonsense would prove nothing.
    session = load(original)
    for inputs in scenario_inputs(original):
        run(session, inputs)
    for expected in rest:
        JUDGES.get(pass_judged(case), judge_same)(original, expected)


@pytest.mark.parametrize("name", ["export", "fused_for_right_padding", "total_length_is_computed"])
def test_mask_may_be_as_wide_as_a_static_cache(name: str) -> None:
    original, expected = models_of("static-cache", name)
    judge_static_cache(original, expected, widens_mask=True)


@pytest.mark.parametrize(
    ("name", "row", "last"),
    [
        ("padding_on_the_right", [1, 0, 0], 0),
        ("padding_on_the_right", [1, 1, 0], 1),
        ("padding_anywhere", [1, 0, 0], 0),
        ("padding_anywhere", [0, 1, 0], 1),
        ("padding_anywhere", [0, 1, 1], 2),
    ],
)
def test_logits_are_those_of_the_last_real_token(name: str, row: list[int], last: int) -> None:
    models = models_of("last-token-logits", name)
    mask = np.array([row, [1, 1, 1]], np.int64)
    inputs = make_inputs(models[0], SCENARIOS[0], seed=0) | {"mask": mask}
    before, after = (run(load(model), inputs)["logits"] for model in models)
    assert_close({"logits": after[:, 0]}, {"logits": np.stack([before[0, last], before[1, -1]])})


@pytest.mark.parametrize(
    ("name", "row"),
    [("right_padding", [1, 1, 0]), ("any_padding", [1, 1, 0]), ("any_padding", [0, 1, 1])],
)
def test_real_tokens_of_a_padded_prompt_are_kept(name: str, row: list[int]) -> None:
    models = models_of("gqa", name)
    mask = np.array([row, [1, 1, 1]], np.int64)
    inputs = make_inputs(models[0], SCENARIOS[0], seed=0) | {"mask": mask}
    before, after = (load(model).run(["y"], inputs)[0][mask == 1] for model in models)
    np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-5)
