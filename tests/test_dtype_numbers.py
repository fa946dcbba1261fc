"""--dtype keeps in f32 what a 16-bit float would spoil, and saturates stand-ins for infinity."""

import numpy as np
import pytest
from onnx import numpy_helper
from support.cli import rewrite
from support.conversion import (
    assert_agrees,
    convert,
    convert_strictly,
    dense,
    interface_types,
    normal,
    operand_types,
    weight_types,
)
from support.graph import Graph

LOWEST = np.finfo(np.float32).min
X = {"x": normal(2, 32)}
WITH_ZEROS = {"x": normal(2, 32) * [[1], [0]]}


def between_matmuls(compute, opset=18):
    g = Graph(opset)
    g.output(dense(g, compute(g, dense(g, g.input("x", [2, 32])))))
    return g.model()


def assert_weights_are_half(result):
    assert set(weight_types(result.model).values()) == {"float16"}


def stored(result, name):
    return numpy_helper.to_array(result.initializer(name))


GUARDS = {
    "Clip": lambda g, x: g.Div(x, g.Clip(g.ReduceL2(x, [-1]), 1e-12)),
    "Max": lambda g, x: g.Div(x, g.Max(g.ReduceMax(g.Abs(x), [-1]), 1e-12)),
    "Add": lambda g, x: g.Div(x, g.Add(g.Abs(x), 1e-9)),
    "Log": lambda g, x: g.Log(g.Add(g.Abs(g.Sign(x)), 1e-10)),
    "norm": lambda g, x: g.rms_norm(x, g.random(32), epsilon=1e-12),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_tiny_epsilon_still_guards_a_row_of_zeros(guard):
    assert_weights_are_half(convert_strictly(between_matmuls(GUARDS[guard]), WITH_ZEROS))


FACTORS = {
    "up and down": lambda g, x: g.Div(g.Relu(g.Mul(x, -2e5)), 1e5),
    "down and up": lambda g, x: g.Mul(g.Relu(g.Mul(x, 1e-9)), 1e9),
    "each fits": lambda g, x: g.Div(g.Relu(g.Mul(g.Relu(g.Mul(x, 1e3)), 1e3)), 1e6),
    "vector": lambda g, x: g.Div(g.Mul(x, np.geomspace(1, 1e7, 32, dtype="f")), 1e7),
}


@pytest.mark.parametrize("factor", FACTORS)
def test_large_and_small_constants_keep_their_effect(factor):
    assert_weights_are_half(convert_strictly(between_matmuls(FACTORS[factor]), X))


def test_output_beyond_the_range_stays_f32_and_is_named():
    g = Graph()
    g.output(g.Mul(dense(g, g.input("x", [2, 32])), -2e5, out="y"))
    result = convert_strictly(g.model(), X)
    assert interface_types(result.model) == {"x": "float16", "y": "float32"}
    assert "the output 'y' stays f32" in result.stdout


def test_norm_without_a_gain_takes_values_whose_squares_overflow():
    model = between_matmuls(lambda g, x: g.Div(x, g.Sqrt(g.Add(g.mean(g.Mul(x, x)), 1e-6))))
    assert_weights_are_half(convert_strictly(model, {"x": normal(2, 32, scale=900)}))


def test_integers_beyond_the_range_are_scaled_first():
    g = Graph()
    g.output(dense(g, g.Mul(g.cast(g.input("counts", [2, 32], np.int64)), 1e-3)))
    assert_weights_are_half(convert_strictly(g.model(), {"counts": normal(2, 32) * 1e5}))


COUNTS = {"counts": np.abs(normal(2, 32)) * 4e5}
GAIN = np.ones(32, np.float32)
SHRINKERS = {
    "fused norm": lambda g, x: g.LayerNormalization(x, GAIN),
    "norm": lambda g, x: g.rms_norm(x, GAIN),
    "factor": lambda g, x: g.Mul(x, 1e-6),
}


def counts(g):
    return g.cast(g.input("counts", [2, 32], np.int64))


@pytest.mark.parametrize("shrink", SHRINKERS)
def test_integers_times_an_activation_stay_wide_until_they_shrink(shrink):
    model = between_matmuls(lambda g, x: SHRINKERS[shrink](g, g.Mul(counts(g), x)))
    assert_weights_are_half(convert_strictly(model, X | COUNTS))


FLAGS = {
    "test": lambda g, n: g.cast(g.Greater(n, 10**5), np.int64),
    "choice": lambda g, n: g.Where(g.Greater(n, 10**5), 1, 0),
    "one-hot": lambda g, n: g.ReduceMax(g.OneHot(g.Mod(n, 64), 32, [0, 1]), [1], keepdims=0),
}


@pytest.mark.parametrize("flags", FLAGS)
def test_flags_times_an_activation_are_of_a_usual_size(flags):
    def select(g, x):
        return g.Mul(x, g.cast(FLAGS[flags](g, g.input("counts", [2, 32], np.int64))))

    assert_weights_are_half(convert_strictly(between_matmuls(select), X | COUNTS))


def test_mask_that_only_multiplies_is_known_by_its_name():
    def select(g, x):
        return g.Mul(x, g.cast(g.unsqueeze(g.input("attention_mask", [2], np.int64), 1)))

    result = convert_strictly(between_matmuls(select), X | {"attention_mask": [0, 1]})
    assert_weights_are_half(result)


def test_scale_of_a_quantized_matmul_brings_its_sums_to_a_usual_size():
    g = Graph()
    codes, scale, zero = g.DynamicQuantizeLinear(g.input("x", [2, 32]), out=3)
    sums = g.MatMulInteger(codes, g.random(32, 32, scale=30).astype(np.int8), zero)
    g.output(dense(g, g.Mul(g.cast(sums), g.Mul(scale, 1e-2)), name="next"))
    assert weight_types(convert_strictly(g.model(), X).model)["next"] == "float16"


def large_codes(g, dtype, largest):
    codes = np.linspace(0, largest, 32).astype(dtype)
    return g.DequantizeLinear(codes, 2.5e5 / largest)


HIDDEN_FACTORS = {
    "alpha": lambda g, x: g.Gemm(x, g.random(32, 32), alpha=1e5),
    "alpha that fits": lambda g, x: g.Gemm(x, g.random(32, 32), alpha=3e4),
    "beta": lambda g, x: g.Gemm(x, g.random(32, 32), g.random(32, scale=100), beta=2e3),
    "bytes": lambda g, x: g.Add(x, large_codes(g, np.uint8, 255)),
    "words": lambda g, x: g.Add(x, large_codes(g, np.int32, 10**6)),
}


@pytest.mark.parametrize("factor", HIDDEN_FACTORS)
def test_factor_that_is_no_mul_is_followed(factor):
    model = between_matmuls(lambda g, x: g.Div(g.Relu(HIDDEN_FACTORS[factor](g, x)), 3e4), 19)
    assert operand_types(convert_strictly(model, X).model, "Relu") == {"float32"}


def test_alpha_of_a_fused_matmul_is_followed():
    g = Graph()
    x = g.input("x", [2, 32])
    g.output(g.FusedMatMul(x, g.random(32, 32), alpha=3e4, domain="com.microsoft", out="y"))
    assert interface_types(convert(g.model(), X).model)["y"] == "float32"


def test_bias_in_wide_codes_is_of_a_usual_size():
    bias = np.arange(32, dtype=np.int32) * 100
    model = between_matmuls(lambda g, x: g.Add(x, g.DequantizeLinear(bias, 1e-3)), 19)
    assert_weights_are_half(convert_strictly(model, X))


def logit(g, p):
    return g.Log(g.Div(p, g.Sub(1.0, p)))


NEAR_ONE = {
    "Clip": lambda g, x: logit(g, g.Clip(g.Sigmoid(x), 1e-4, 1 - 1e-4)),
    "Min": lambda g, x: g.Log(g.Sub(1.0, g.Min(g.Sigmoid(x), 1 - 1e-4))),
    "Max": lambda g, x: g.Log(g.Add(g.Max(np.full(32, 1e-4 - 1, "f"), g.Tanh(x)), 1.0)),
    "Atanh": lambda g, x: g.Atanh(g.Clip(g.Tanh(x), 1e-4 - 1, 1 - 1e-4)),
}


@pytest.mark.parametrize("bound", NEAR_ONE)
def test_bound_that_would_round_to_one_keeps_its_distance(bound):
    model = between_matmuls(lambda g, x: NEAR_ONE[bound](g, g.Mul(x, 8.0)))
    assert_weights_are_half(convert_strictly(model, X))


def test_bound_near_one_as_an_attribute():
    model = between_matmuls(lambda g, x: g.Atanh(g.Clip(x, min=1e-4 - 1, max=1 - 1e-4)), 10)
    result = convert_strictly(model, {"x": normal(2, 32, scale=100)})
    assert operand_types(result.model, "Atanh") == {"float32"}


@pytest.mark.parametrize(("dtype", "expected"), [("f16", "float16"), ("bf16", "float32")])
def test_bound_is_near_one_by_the_digits_of_the_type(dtype, expected):
    model = between_matmuls(lambda g, x: g.Div(x, g.Sub(1.0, g.Min(x, 0.999))))
    assert operand_types(rewrite(model, "--dtype", dtype).model, "Sub") == {expected}


def test_sums_of_a_dynamically_quantized_matmul():
    def project(g, x):
        codes, scale, zero = g.DynamicQuantizeLinear(x, out=3)
        sums = g.MatMulInteger(codes, np.full((32, 1), 63, np.int8), zero)
        return g.Mul(x, g.Mul(g.cast(sums), g.Mul(scale, 1e-3)))

    g = Graph()
    g.output(project(g, g.input("x", [2, 32])))
    convert_strictly(g.model(), {"x": 4 + normal(2, 32)})


@pytest.mark.parametrize("op", ["Sin", "Cos"])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_angles_of_late_positions(op, dtype):
    g = Graph()
    positions = g.cast(g.input("positions", [3, 2, 1], dtype))
    angles = g.Gather(g.Mul(positions, np.geomspace(1, 1e-3, 16, dtype="f")), 0)
    g.output(g.Mul(dense(g, g.input("x", [2, 32])), g.op(op, g.Concat(angles, angles, axis=-1))))
    result = convert_strictly(g.model(), X | {"positions": 20_001 + np.arange(6).reshape(3, 2, 1)})
    assert_weights_are_half(result)
    assert ("the input 'positions' stays f32: it feeds Sin" in result.stdout) == (
        dtype == np.float32
    )


@pytest.mark.parametrize("is_fused", [False, True])
def test_precision_of_an_angle_is_traced_back_to_the_last_norm(is_fused):
    g = Graph(23)
    x, gain = dense(g, g.input("x", [2, 32]), name="before"), np.ones(32, np.float32)
    x = g.RMSNormalization(x, gain) if is_fused else g.rms_norm(x, gain)
    g.output(g.Sin(g.Mul(dense(g, x, name="after"), 0.5)))
    assert weight_types(convert(g.model(), X).model) == {"before": "float16", "after": "float32"}


def test_range_of_floats_counts_past_2048():
    g = Graph()
    g.output(g.Range(0.0, g.input("end", []), 1.0, out="frames"))
    result = convert_strictly(g.model(), {"end": 3001})
    assert interface_types(result.model) == {"end": "float32", "frames": "float32"}


def test_what_is_rounded_to_an_index_keeps_its_digits():
    g = Graph()
    g.output(g.cast(g.Mul(g.input("x", [2]), 3.0), np.int64), dtype=np.int64)
    convert_strictly(g.model(), {"x": [0.99999, 1000.4]})


def feed_forward_stack(g, x, gains):
    """Gated blocks on a residual stream. Each gain scales the three matrices of one."""
    for i, gain in enumerate(gains):
        h = g.rms_norm(x, np.ones(32, np.float32))
        gate, up = (g.MatMul(h, g.random(32, 32, scale=gain)) for _ in range(2))
        down = g.constant(g.random(32, 32, scale=gain), f"down{i}")
        x = g.Add(x, g.MatMul(g.Mul(g.Relu(gate), up), down))
        x = g.Add(x, dense(g, g.rms_norm(x, np.ones(32, np.float32))))
    g.output(g.rms_norm(x, np.ones(32, np.float32)))
    return g.model()


def kept_weights(result):
    return {name for name, dtype in weight_types(result.model).items() if dtype == "float32"}


@pytest.mark.parametrize("is_fused", [False, True])
def test_weights_that_fit_and_whose_matmuls_overflow(is_fused):
    g = Graph()
    model = feed_forward_stack(g, g.input("x", [1, 2, 32]), [10, 0.2])
    feed = {"x": normal(1, 2, 32)}
    if is_fused:
        fused = rewrite(model, "--require", "skip-norm")
        result = convert(fused.model, feed)
    else:
        result = convert_strictly(model, feed)
    assert kept_weights(result) == {"down0", "down1"}


@pytest.mark.parametrize(("size", "kept"), [(1, set()), (10, {"down0"})])
def test_large_embedding_is_a_sign_of_large_activations(size, kept):
    g = Graph()
    x = g.Gather(g.random(50, 32, scale=size), g.input("ids", [1, 2], np.int64))
    assert kept_weights(convert(feed_forward_stack(g, x, [0.2]), {"ids": [[3, 7]]})) == kept


# Stand-ins for infinity.


def attention(hide):
    g = Graph()
    x = g.input("x", [4, 32])
    scores = g.MatMul(dense(g, g.Mul(x, 0.2)), g.Transpose(dense(g, x)))
    g.output(g.MatMul(g.Softmax(hide(g, scores)), x))
    return g.model()


FUTURE = np.triu(np.ones((4, 4), bool), 1)
MASKS = {
    "tensor": lambda g, s, fill: g.Add(s, g.constant(FUTURE * fill, "fill")),
    "scalar": lambda g, s, fill: g.Where(FUTURE, g.constant(fill, "fill"), s),
    "factor": lambda g, s, fill: g.Add(s, g.Mul(g.cast(FUTURE), g.constant(fill, "fill"))),
}


@pytest.mark.parametrize("fill", [LOWEST, np.float32(-1e9)])
@pytest.mark.parametrize("form", MASKS)
def test_fill_of_a_mask_is_saturated(form, fill):
    model = attention(lambda g, scores: MASKS[form](g, scores, fill))
    result = convert_strictly(model, {"x": normal(4, 32)})
    assert stored(result, "fill").min() == -65504
    assert operand_types(result.model, "Softmax") == {"float16"}


def test_fill_that_never_leaves_f32_is_not_saturated():
    """The lowest f32 swallows the scores, so a row that hides everything gives an even average."""
    mask = np.triu(np.full((4, 4), LOWEST))
    model = attention(lambda g, scores: g.Add(scores, g.constant(mask, "fill")))
    options = ("--dtype-exclude", "fill", "--dtype-exclude", "Softmax")
    result = convert_strictly(model, {"x": normal(4, 32)}, *options)
    np.testing.assert_array_equal(stored(result, "fill"), mask, strict=True)


def test_true_infinity_stays_infinite():
    model = attention(lambda g, scores: MASKS["scalar"](g, scores, np.float32(-np.inf)))
    assert stored(convert_strictly(model, {"x": normal(4, 32)}), "fill") == -np.inf


def test_bound_that_means_none_is_saturated():
    model = between_matmuls(lambda g, x: g.Clip(x, 0.0, g.constant(-LOWEST, "bound")))
    result = convert_strictly(model, X)
    assert stored(result, "bound") == 65504
    assert result.ops["Cast"] == 0


KEPT = normal(32) > -0.5
LARGE = {
    "factor": lambda g, x: g.Mul(x, 1e6),
    "count": lambda g, x: g.Add(x, counts(g)),
    "power": lambda g, x: g.Exp(g.Add(g.Tanh(x), 13.0)),
}
NO_BOUNDS = {
    "Clip": lambda g, x: g.Clip(x, 0.0, -LOWEST),
    "Min": lambda g, x: g.Min(x, -LOWEST),
    "fill": lambda g, x: g.Add(x, g.ReduceMin(g.Where(KEPT, g.Abs(x), -LOWEST), [0, 1])),
}


@pytest.mark.parametrize("bound", NO_BOUNDS)
@pytest.mark.parametrize("large", LARGE)
def test_stand_in_beside_large_values_keeps_its_size(large, bound):
    model = between_matmuls(lambda g, x: g.Div(NO_BOUNDS[bound](g, LARGE[large](g, x)), 1e6))
    convert_strictly(model, X | COUNTS if large == "count" else X)


def test_bound_is_saturated_for_one_reader_and_not_for_another():
    def clip_twice(g, x):
        bound = g.constant(-LOWEST, "bound")
        x = dense(g, g.Div(g.Clip(g.Mul(x, 1e6), 0.0, bound), 1e6))
        return g.Clip(x, 0.0, bound)

    result = convert_strictly(between_matmuls(clip_twice), X)
    assert [stored(result, clip.input[2]) for clip in result.nodes("Clip")] == [-LOWEST, 65504]
    assert_weights_are_half(result)


def test_bound_of_an_excluded_node_is_not_saturated():
    model = between_matmuls(lambda g, x: g.Clip(x, 0.0, g.constant(-LOWEST, "bound")))
    assert stored(convert_strictly(model, X, "--dtype-exclude", "Clip"), "bound") == -LOWEST


@pytest.mark.parametrize("test", ["Less", "Greater"])
def test_fill_that_meets_a_threshold_is_a_number(test):
    def refill(g, x):
        filled = g.Where(KEPT, x, g.constant(-1e30, "fill"))
        is_fill = g.Less(filled, -1e20) if test == "Less" else g.Greater(-1e20, filled)
        return g.Where(is_fill, 2.0, x)

    result = convert_strictly(between_matmuls(refill), X)
    assert stored(result, "fill") == np.float32(-1e30)
    assert_weights_are_half(result)


def test_fill_is_still_found_by_its_equal():
    def refill(g, x):
        filled = g.Where(KEPT, x, LOWEST)
        return g.Where(g.Equal(filled, LOWEST), 2.0, filled)

    assert_weights_are_half(convert_strictly(between_matmuls(refill), X))


def test_fill_still_hides_scores_that_are_larger_than_f16():
    model = attention(lambda g, s: MASKS["tensor"](g, g.Mul(s, -1e6), np.float32(-1e9)))
    assert stored(convert_strictly(model, {"x": normal(4, 32)}), "fill").min() == -1e9


@pytest.mark.parametrize("is_reshaped", [False, True])
def test_factor_of_an_activation_is_no_fill(is_reshaped):
    g = Graph()
    factor = g.constant(1e5, "factor")
    x = g.MatMul(g.input("x", [2, 32]), g.random(32, 32, scale=1e-3))
    scores = g.Mul(x, g.unsqueeze(factor, 0) if is_reshaped else factor)
    g.output(g.Softmax(g.Add(scores, g.random(32))))
    result = rewrite(g.model(), "--dtype", "f16", "--only", "dtype")
    assert stored(result, "factor") == 1e5
    assert_agrees(result, {"x": normal(2, 32) / 512})


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_factor_of_an_inverted_mask_is_a_fill(dtype):
    def hide(g, scores):
        hidden = g.Sub(1.0, g.cast(g.input("seen", [4, 4], dtype)))
        return g.Add(scores, g.Mul(hidden, g.constant(-1e9, "fill")))

    result = convert_strictly(attention(hide), {"x": normal(4, 32), "seen": ~FUTURE})
    assert stored(result, "fill") == -65504
    assert operand_types(result.model, "Softmax") == {"float16"}


def test_large_bias_of_several_sizes_is_no_fill():
    bias = np.float32([-2e5, -1e5, -3e5, -4e5])
    result = convert_strictly(
        attention(lambda g, s: g.Add(s, g.constant(bias, "bias"))), {"x": normal(4, 32)}
    )
    np.testing.assert_array_equal(stored(result, "bias"), bias, strict=True)


@pytest.mark.parametrize("op", ["Add", "Mul", "Max"])
def test_large_constant_that_reaches_no_softmax_is_no_fill(op):
    g = Graph()
    g.output(g.op(op, dense(g, g.input("x", [2, 32])), g.constant(1e9, "number")))
    assert stored(convert_strictly(g.model(), X), "number") == 1e9


def test_mask_that_the_caller_feeds_in_f32_may_hold_its_lowest_number():
    """A row that hides everything is NaN once that number has become infinite."""
    model = attention(lambda g, scores: g.Add(scores, g.input("mask", [4, 4])))
    mask = np.triu(np.full((4, 4), LOWEST))
    convert_strictly(model, {"x": normal(4, 32), "mask": mask}, "--keep-io-types")


SLOPES = np.array([[0.25], [0.06]], np.float32)
ALIBI = {
    "computed": lambda g, keys: g.Mul(g.cast(keys), SLOPES),
    "divided": lambda g, keys: g.Div(g.cast(keys), 1 / SLOPES),
    "stored": lambda g, keys: g.Gather(SLOPES * np.arange(4096, dtype="f"), keys, axis=1),
}


@pytest.mark.parametrize("spelling", ALIBI)
def test_scores_keep_their_digits_beside_alibi(spelling):
    def attend(g, scores):
        biased = g.Add(scores, ALIBI[spelling](g, g.input("keys", [32], np.int64)))
        return g.Mul(g.Softmax(g.Add(g.Reshape(biased, [0, -1]), g.random(32))), 32.0)

    result = convert_strictly(between_matmuls(attend), X | {"keys": 4000 + np.arange(32)})
    assert operand_types(result.model, "MatMul") == {"float16"}
