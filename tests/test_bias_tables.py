"""The bias-tables pass. Each bias is an output too, and must keep its bits."""

import math
import os

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from support.checks import VERIFY, assert_same_outputs, assert_settled, evaluate
from support.cli import rewrite
from support.encoders import HIDDEN, LOWEST, Encoder
from support.graph import Graph

FAR = [1025, 4999, 5000, 5001, 65520, 2**24 + 1, 2**31, 2**32 + 1, 2**53]
INTEGERS = np.array([[[[*range(-1100, 1100), *FAR, *(-n for n in FAR)]]]])
FEED = {
    "n": INTEGERS,
    "query": np.ones((1, 1, 4), np.float32),
    "keys": np.ones((1, INTEGERS.size, 4), np.float32),
}


def biased_by(chain):
    g = Graph()
    bias = g.output(chain(g, g.input("n", [1, 1, 1, "keys"], np.int64)))
    query, keys = g.input("query", [1, 1, 4]), g.input("keys", [1, "keys", 4])
    operands = (query, keys, keys, "", "", bias)
    g.output(g.MultiHeadAttention(*operands, num_heads=1, domain="com.microsoft"))
    return g.model()


def is_tabulated(chain):
    result = rewrite(biased_by(chain))
    before, after = (evaluate(path, FEED)[0] for path in (result.source, result.path))
    np.testing.assert_array_equal(after, before, strict=True)
    return result.has_applied("bias-tables")


def bert_mask(g, mask):
    hidden = g.Sub(1.0, g.cast(mask))
    return g.Where(g.cast(hidden, bool), LOWEST, hidden)


def t5_buckets(count, farthest, is_bidirectional):
    def chain(g, offset):
        each_way = count // 2 if is_bidirectional else count
        exact = each_way // 2
        zeros = g.ConstantOfShape(g.Shape(offset), value=from_array(np.zeros(1, np.int64)))
        distance = g.Abs(offset) if is_bidirectional else g.Neg(g.Min(offset, zeros))
        share = g.Div(g.Log(g.Div(g.cast(distance), float(exact))), math.log(farthest / exact))
        large = g.Add(g.cast(g.Mul(share, float(each_way - exact)), int), exact)
        bucket = g.Where(g.Less(distance, exact), distance, g.Min(large, each_way - 1))
        if is_bidirectional:
            bucket = g.Add(bucket, g.Mul(g.cast(g.Greater(offset, 0), int), each_way))
        return g.cast(bucket)

    return chain


def test_berts_mask_is_tabulated_for_any_integer():
    assert is_tabulated(bert_mask)


@pytest.mark.parametrize("is_bidirectional", [False, True])
@pytest.mark.parametrize(("count", "farthest"), [(32, 128), (32, 256), (64, 128), (8, 1024)])
def test_t5s_buckets_are_tabulated(count, farthest, is_bidirectional):
    assert is_tabulated(t5_buckets(count, farthest, is_bidirectional))


def test_a_bucket_that_hangs_on_the_last_bit_of_a_logarithm_is_left():
    """A distance of 18 gives log(3) / log(9), which is on the edge."""
    assert not is_tabulated(t5_buckets(12, 54, is_bidirectional=False))


@pytest.mark.parametrize(
    "test",
    [
        lambda g, n: g.Equal(n, 5000),
        lambda g, n: g.Less(g.Abs(g.Sub(n, 5000)), 2),
        lambda g, n: g.And(g.Greater(n, 4000), g.Less(n, 6000)),
        lambda g, n: g.cast(g.Sub(n, 5000), bool),
        lambda g, n: g.Greater(n, 2000),
        lambda g, n: g.Less(g.Mod(n, 2**20), 2000),
        lambda g, n: g.Less(g.cast(g.cast(n, np.int16), int), -2000),
        lambda g, n: g.Greater(g.Div(1.0, g.Sub(g.cast(n), 4999.5)), 1.0),
        lambda g, n: g.Less(g.Mul(g.Sub(n, 4000), g.cast(g.Less(n, 6000), int)), 1),
    ],
)
def test_what_changes_far_from_zero_is_left(test):
    assert not is_tabulated(lambda g, n: g.Add(g.Mul(g.cast(g.Not(test(g, n))), 3.0), 1.0))


@pytest.mark.parametrize("power", range(-16, 8))
def test_logarithms_of_powers_of_two_are_the_runtimes(power):
    def chain(g, n):
        x = g.Mul(g.cast(g.Clip(n, 1, 1000)), 2.0**power)
        return g.cast(g.cast(g.Div(g.Log(x), math.log(2)), int))

    assert is_tabulated(chain) == (-10 <= power <= 1)


@pytest.mark.parametrize(
    "step",
    [
        lambda g, n: g.Div(g.cast(n, np.float16), np.float16(-1.4)),
        lambda g, n: g.Mul(g.Div(1.0, g.cast(g.Max(n, 1))), 41.0),
    ],
)
def test_what_a_runtime_may_round_otherwise_is_left(step):
    assert not is_tabulated(lambda g, n: g.cast(g.cast(step(g, g.Clip(n, -999, 999)), int)))


def random_chain(rng):
    def number():
        return int(rng.choice([0, 1, -1, 2, 7, -30, 600, 1024, 5000, -5000]))

    def chain(g, n):
        values = [n]
        steps = [
            lambda x, _: g.Abs(x),
            lambda x, _: g.Neg(x),
            lambda x, _: g.Div(x, 3),
            lambda x, y: g.Add(x, y),
            lambda x, y: g.Sub(x, y),
            lambda x, y: g.Min(x, y),
            lambda x, y: g.Max(x, y),
            lambda x, y: g.Where(g.Less(x, number()), x, y),
            lambda x, y: g.Where(g.cast(x, bool), y, x),
            lambda x, y: g.cast(g.Equal(x, y), int),
        ]
        for _ in range(5):
            other = str(rng.choice(values)) if rng.random() < 0.4 else number()
            values.append(steps[rng.integers(len(steps))](values[-1], other))
        return g.cast(g.Clip(values[-1], -9, 9))

    return chain


@pytest.mark.parametrize("seed", range(int(os.environ.get("REWRITE_SEEDS", "1"))))
def test_random_chains_keep_their_results(seed):
    rng = np.random.default_rng(seed)
    assert sum(is_tabulated(random_chain(rng)) for _ in range(40)) >= 8


class Bert(Encoder):
    def masked(self, scores, x, source):
        g = self.g
        shape = g.shape(g.size(x, 0), 1, g.size(x, 1), g.size(source, 1))
        return g.Add(scores, bert_mask(g, g.Expand(g.unsqueeze("attention_mask", 1, 2), shape)))


def test_a_mask_is_looked_up_before_it_is_expanded():
    result = rewrite(Bert().build(), *VERIFY)
    (clip,) = result.nodes("Clip")
    assert clip.input[0] in {node.output[0] for node in result.nodes("Unsqueeze")}
    assert result.ops["Where"] == result.ops["Max"] == 0
    assert_same_outputs(result, Bert().feed(("0000", "0110")))
    assert_settled(result)


@pytest.mark.parametrize("target", ["cpu", "onnx-standard"])
def test_a_later_run_converts_the_table_to_f16(target):
    options = ("--dtype", "f16", "--keep-io-types", "--ep", target)
    result = rewrite(rewrite(Bert().build()).path, *options, output="half.onnx")
    feed = Bert().feed(("1111", "0110"))
    assert_same_outputs(result, feed, tolerance=1e-2)
    (hidden,) = evaluate(result.path, Bert().feed(("0000",)))
    assert hidden.shape == (1, 4, HIDDEN) and np.isfinite(hidden).all()


@pytest.mark.parametrize("options", [("--skip", "mha"), ("--ep", "onnx-standard")])
def test_the_mask_of_attention_that_is_spelt_out_stays(options):
    assert not rewrite(Bert().build(), *options).has_applied("bias-tables")
