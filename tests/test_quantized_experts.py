"""--quantize on mixtures of experts: QMoE, MatMuls where that cannot be had, and lowering QMoE."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.checks import RUNTIME, VERIFY, assert_settled, evaluate
from support.cli import refuse, rewrite, run, save
from support.decoder import tiny
from support.experts import GPT_OSS, SPELLINGS, Experts, Grouped, Looped, Masked, top
from support.graph import Graph
from support.panels import E2M1
from support.runtimes import OLDEST, Runtime

SIZES = {"hidden": 64, "width": 128}
TOKENS = {"x": np.random.default_rng(0).standard_normal((40, 64), np.float32)}
NEWEST = ("--ort-version", "1.32")
CUDA = ("--ep", "cuda", "--dtype", "f16", *NEWEST)
INT4, EXACT = ("--quantize", "int4"), ("--accuracy-level", 0)
# Of a result, for normal weights: three products, each with the format's error.
ERRORS = {"int4": 0.2, "int5": 0.1, "int8": 0.03}


def error_of(actual, expected):
    return np.linalg.norm(np.array(actual) - expected) / np.linalg.norm(expected)


def float_share(result):
    """Of the input's bytes, those that are still in float matrices."""
    matrices = (t for t in result.model.graph.initializer if "scales" not in t.name)
    left = sum(len(t.raw_data) for t in matrices if t.data_type == t.FLOAT and len(t.dims) > 1)
    return left / result.source.stat().st_size


@pytest.fixture(scope="module")
def oldest():
    runtime = Runtime(OLDEST)
    yield runtime
    runtime.stop()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", ["int4", "int8"])
def test_every_spelling_becomes_qmoe(spelling, name):
    result = rewrite(spelling(**SIZES).build(), "--quantize", name, *NEWEST, *VERIFY)
    assert result.attributes("QMoE", "expert_weight_bits") == [int(name[3])]
    assert result.attributes("QMoE", "accuracy_level") == [4]
    assert error_of(evaluate(result.path, TOKENS), evaluate(result.source, TOKENS)) < ERRORS[name]
    assert_settled(result)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_older_release_gets_a_matmul_for_each_expert(spelling, oldest):
    result = rewrite(spelling(**SIZES).build(), *INT4, *VERIFY)
    assert (result.ops["QMoE"], result.ops["MatMulNBits"]) == (0, 12)
    assert "--ort-version 1.31" in result.stdout
    for count in 1, 40:
        tokens = {"x": TOKENS["x"][:count]}
        assert error_of(oldest.evaluate(result.path, tokens), evaluate(result.source, tokens)) < 0.2
    assert_settled(result)


class TanhGate(Experts):
    def activate(self, gate, up):
        return self.g.Mul(self.g.Tanh(gate), up)


def from_the_end(g, logits, k):
    shares, choices = top(g, logits, k)
    return shares, g.Sub(choices, g.constant(np.array([0, 6])))


UNFUSED = {
    "another activation": (TanhGate(**SIZES), "int8", NEWEST),
    "a ragged block": (Experts(hidden=64, width=40, has_biases=True), "int8", NEWEST),
    "negative indices": (Experts(routing=from_the_end, **SIZES), "int8", ()),
    "our own format": (Experts(**SIZES), "int5", ("--ep", "cpu", "--features", "split-k")),
    "static shapes": (Experts(routing=from_the_end, **SIZES), "int8", ("--ep", "webgpu")),
    "no MatMulNBits": (Experts(is_transposed=True, **SIZES), "int8", ("--ep", "onnx-standard")),
}


@pytest.mark.parametrize("case", UNFUSED)
def test_experts_that_are_not_fused_are_quantized(case):
    experts, name, options = UNFUSED[case]
    result = rewrite(experts.build(), "--quantize", name, *options, *VERIFY)
    assert result.ops["QMoE"] == 0 and float_share(result) < 0.03
    assert result.ops["TopK"] == (1 if "webgpu" in options else 3)
    assert error_of(evaluate(result.path, TOKENS), evaluate(result.source, TOKENS)) < ERRORS[name]


@pytest.mark.parametrize("release", ["1.24", "1.32"])
def test_little_stays_in_float_with_128_experts(release):
    experts = Experts(count=128, k=8, **SIZES)
    assert float_share(rewrite(experts.build(), *INT4, "--ort-version", release)) < 0.01


@pytest.mark.parametrize(("release", "count"), [("1.24", 0), ("1.32", 1)])
def test_a_moe_of_the_input_is_quantized(release, count):
    fused = rewrite(Experts(**SIZES, **GPT_OSS).build(), output="fused.onnx")
    result = rewrite(fused.path, *INT4, "--ort-version", release, *VERIFY)
    assert (result.ops["MoE"], result.ops["QMoE"]) == (0, count)
    assert error_of(evaluate(result.path, TOKENS), evaluate(fused.source, TOKENS)) < ERRORS["int4"]


@pytest.mark.parametrize(
    ("experts", "options", "reason"),
    [
        (Experts(hidden=64, width=96), INT4, "multiple of 64"),
        (Experts(hidden=64, width=96), ("--quantize", "mxfp4"), "multiple of 64"),
        (Experts(**SIZES), (*INT4, "--block-size", 16), "blocks of 16"),
        (Experts(**SIZES), (*INT4, "--block-size", 64), "odd block count"),
        (Experts(**SIZES), ("--quantize", "nvfp4"), "not nvfp4"),
    ],
)
def test_cuda_gets_no_qmoe_that_its_kernel_gets_wrong(experts, options, reason):
    result = rewrite(experts.build(), *CUDA, *options, *VERIFY)
    assert result.ops["QMoE"] == 0 and reason in result.reason("moe")


@pytest.mark.parametrize("spelling", [Experts, Grouped, Masked])
def test_experts_take_a_format_of_their_own(spelling):
    model = spelling(**SIZES).build()
    stacks = [t for t in model.graph.initializer if 128 in t.dims or 256 in t.dims]
    rules = [word for t in stacks for word in ("--quantize-as", f"{t.name}=int8")]
    result = rewrite(model, *INT4, *NEWEST, *rules)
    assert result.attributes("QMoE", "expert_weight_bits") == [8]
    result = rewrite(model, *INT4, *NEWEST, *rules[-2:], *VERIFY)
    assert "different formats" in result.reason("moe")
    assert set(result.attributes("MatMulNBits", "bits")) == {4, 8}


def test_experts_are_a_role():
    model = tiny("--size", "tiny-moe", "--dtype", "float32")
    result = rewrite(model, *INT4, *NEWEST, "--quantize-as", "experts=int8")
    assert result.attributes("QMoE", "expert_weight_bits") == [8, 8]
    assert set(result.attributes("MatMulNBits", "bits")) == {4}
    assert rewrite(model, *INT4, *NEWEST, "--quantize-exclude", "*.experts.*").ops["MoE"] == 2


def test_another_format_is_refused_for_a_qmoe():
    first = rewrite(Experts(**SIZES).build(), *INT4, *NEWEST, output="first.onnx")
    assert "already int4" in rewrite(first.path, "--quantize", "int8", *NEWEST).stderr


def test_verify_finds_a_damaged_expert():
    result = rewrite(Experts(count=32, **SIZES).build(), *INT4, *NEWEST)
    codes = result.initializer(result.nodes("QMoE")[0].input[5])
    codes.raw_data = codes.raw_data[:-64] + bytes(64)
    done = run(
        "verify", result.source, save(result.model, "damaged.onnx"), "--ort-lib", RUNTIME, status=1
    )
    assert f"'{codes.name}_31'" in done.stdout


# ---- Calibration ----


def correlated(count, seed):
    mix = np.random.default_rng(0).standard_normal((64, 64)) * np.geomspace(1, 0.02, 64)[:, None]
    return (np.random.default_rng(seed).standard_normal((count, 64)) @ mix / 3).astype(np.float32)


def never_the_last(g, logits, k):
    return top(g, g.Softmax(g.Add(logits, np.array([0, 0, 0, 0, 0, -50], np.float32))), k)


@pytest.mark.parametrize("spelling", [Experts, Grouped, Masked])
@pytest.mark.parametrize("target", [NEWEST, (), ("--ep", "webgpu")])
@pytest.mark.sampled(one_in=3)
def test_calibration_lowers_the_error_on_other_tokens(spelling, target):
    model, tokens = spelling(routing=never_the_last, **SIZES).build(), {"x": correlated(500, 2)}
    np.save("x.npy", correlated(2000, 1))
    plain = rewrite(model, *INT4, *EXACT, *target, output="plain.onnx")
    calibrated = rewrite(model, *INT4, *EXACT, *target, "--calibrate", "--inputs", "x.npy", *VERIFY)
    expected = evaluate(plain.source, tokens)
    errors = [error_of(evaluate(each.path, tokens), expected) for each in (plain, calibrated)]
    assert errors[1] < 0.85 * errors[0]
    assert ("calibration saw no input" in calibrated.stdout) == (spelling is not Masked)


def test_an_expert_that_calibration_never_reaches_is_rounded_plainly():
    model = Experts(routing=never_the_last, **SIZES).build()
    np.save("x.npy", correlated(200, 1))
    plain = rewrite(model, *INT4, *NEWEST, output="plain.onnx")
    calibrated = rewrite(
        model, *INT4, *NEWEST, "--calibrate", "--inputs", "x.npy", "--ort-lib", RUNTIME
    )
    assert "1 of the 6 experts" in calibrated.reason("quantize")
    name = plain.nodes("QMoE")[0].input[2]
    before, after = (numpy_helper.to_array(each.initializer(name)) for each in (plain, calibrated))
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [False] * 5 + [
        True
    ]


# ---- mxfp4 ----


def test_mxfp4_has_the_layout_of_the_kernel_and_lowers_to_the_same_values():
    model = Experts(**SIZES).build()
    result = rewrite(model, *CUDA, "--quantize", "mxfp4", "--report", "report.json", *VERIFY)
    (node,) = result.nodes("QMoE")
    codes, scales, factors = (
        numpy_helper.to_array(result.initializer(node.input[i])) for i in (5, 6, 16)
    )
    assert scales.dtype == ml_dtypes.float8_e8m0fnu and (factors == 1).all()
    values = E2M1[np.stack([codes & 15, codes >> 4], -1).reshape(6, 128, 64)].transpose(0, 2, 1)
    down = next(numpy_helper.to_array(t) for t in model.graph.initializer if t.dims == [6, 64, 128])
    error = error_of(values * scales.astype(np.float32).repeat(32, 2), down)
    reported = json.loads(Path("report.json").read_text())["quantized"][-1]["error"]
    assert error < 0.125 and reported == pytest.approx(error, rel=0.05)

    ours = ("--ep", "cpu", "--features", "split-k")
    lowered = rewrite(result.path, *ours, "--dtype", "f32", output="lowered.onnx")
    assert error_of(evaluate(lowered.path, TOKENS), evaluate(result.source, TOKENS)) < 0.3


# ---- Lowering what others made ----


def foreign_qmoe(bits=4, block=32, zero_points=False, given=False, dtype=np.float32, **attributes):
    g = Graph(21, dtype)
    x = g.input("x", ["tokens", 64])
    operands, zeros = [x, g.cut(x, 0, 4)], []
    for n, k in (256, 64), (64, 128):
        blocks = (k // block,) if block else ()
        operands.append(g.rng.integers(0, 256, (4, n, k * bits // 8), np.uint8))
        operands += [g.random(4, n, *blocks, scale=0.2 / 2**bits), g.random(4, n)]
        zeros.append(
            g.rng.integers(0, 256, (4, n, k // 32 * bits // 8), np.uint8) if zero_points else ""
        )
    operands += ["", "", "", *zeros, "", g.Sigmoid(g.cut(x, 4, 8)) if given else ""]
    attributes = {"normalize_routing_weights": 1, "block_size": block or None, **attributes}
    y = g.QMoE(
        *operands,
        domain="com.microsoft",
        k=2,
        expert_weight_bits=bits,
        activation_type="swiglu",
        swiglu_fusion=1,
        **attributes,
    )
    g.output(y, ["tokens", 64])
    return g.model()


FOREIGN = {
    "symmetric": {},
    "zero points": {"zero_points": True},
    "a scale for each row": {"block": 0},
    "8 bits": {"bits": 8, "block": 0},
    "given weights": {"given": True},
    "given weights as they are": {"given": True, "normalize_routing_weights": 0},
}


@pytest.mark.parametrize("form", FOREIGN)
@pytest.mark.parametrize("target", ["onnx-standard", "openvino"])
def test_qmoe_is_lowered_with_its_values(form, target):
    result = rewrite(foreign_qmoe(**FOREIGN[form]), "--ep", target)
    assert result.ops["QMoE"] == 0
    assert result.path.stat().st_size < 2 * result.source.stat().st_size
    assert error_of(evaluate(result.path, TOKENS), evaluate(result.source, TOKENS)) < 1e-5


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ({"dtype": np.float16}, "weights_prepacked=0"),
        ({"normalize_routing_weights": 0}, "normalize"),
    ],
)
def test_a_qmoe_that_kernels_read_differently_is_not_lowered(form, reason):
    assert reason in refuse(save(foreign_qmoe(**form)), "--ep", "onnx-standard")


def test_a_qmoe_for_the_cpu_tells_cuda_its_layout():
    result = rewrite(foreign_qmoe(), *CUDA)
    assert result.attributes("QMoE", "weights_prepacked") == [0]
    assert rewrite(foreign_qmoe(), *CUDA[:-1], "1.27").ops["QMoE"] == 0
    onnx.checker.check_model(result.model)


def test_biases_of_zero_pass_the_check_of_weights():
    model = Looped(has_biases=True, **SIZES).build()
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 1 and tensor.data_type == tensor.FLOAT:
            tensor.raw_data = bytes(len(tensor.raw_data))
    assert rewrite(model, *INT4, *NEWEST, *VERIFY).ops["QMoE"] == 1
