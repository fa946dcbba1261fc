"""A format for each weight, formats without zero points, and quantized embedding tables."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.checks import VERIFY, assert_settled, evaluate
from support.cli import refuse, rewrite, save
from support.decoder import Decoder, tiny
from support.formats import NBITS
from support.graph import Graph
from support.tensors import stored_bytes
from support.weights import awkward_weight, matmul

pytestmark = pytest.mark.usefixtures("short_context")

INT4 = ("--quantize", "int4", "--report", "report.json")
LOOKUP = "GatherBlockQuantized"
PROJECTIONS = ["query", "key", "value", "attention output", "MLP gate", "MLP up", "MLP down"]


def quantized() -> list[dict]:
    return json.loads(Path("report.json").read_text())["quantized"]


def roles_in(name: str) -> set[str]:
    return {w["role"].removesuffix(" projection") for w in quantized() if w["format"] == name}


@pytest.mark.parametrize(
    ("word", "roles"),
    [
        *zip(
            ["queries", "keys", "values", "output", "gate", "up", "down"],
            ([p] for p in PROJECTIONS),
            strict=True,
        ),
        ("attention", ["QKV", "attention output"]),
        ("mlp", PROJECTIONS[4:]),
        ("head", ["lm_head"]),
    ],
)
def test_a_role_gets_its_format(word, roles):
    rewrite(tiny(), *INT4, "--quantize-as", f"{word}=int8", *VERIFY)
    assert roles_in("int8") == set(roles)
    assert not roles_in("int4") & set(roles)


def test_later_rules_win_and_exclusions_win_over_all():
    rules = ["mlp=int8:64", "*layers.1.mlp.up*=int4:16", "*layers.0.mlp.gate*=float"]
    result = rewrite(
        tiny(),
        *INT4,
        "--quantize-exclude",
        "*layers.0.mlp.down*",
        *VERIFY,
        *(f"--quantize-as={rule}" for rule in rules),
    )
    mlp = [w for w in quantized() if "MLP" in w["role"]]
    assert [(w["layer"], w["role"].split()[1], w["format"], w["block_size"]) for w in mlp] == [
        (0, "up", "int8", 64),
        (1, "gate", "int8", 64),
        (1, "up", "int4", 16),
        (1, "down", "int8", 64),
    ]
    assert "to int4 (6) and int8 (3)" in result.stdout
    assert sorted(result.attributes(NBITS, "bits")) == [4] * 6 + [8] * 3


@pytest.mark.parametrize("folded", [(), ("--folded",)])
@pytest.mark.parametrize("word", ["head", "embedding"])
def test_a_tied_table_takes_a_format_as_one_weight(word, folded):
    result = rewrite(tiny(*folded), *INT4, "--quantize-as", f"{word}=int8", *VERIFY)
    assert result.attributes(LOOKUP, "bits") == [8] and roles_in("int8") == {"lm_head"}
    assert not [
        t for t in result.model.graph.initializer if list(t.dims) == [128, 64] and t.data_type == 10
    ]
    assert_settled(result)


@pytest.mark.parametrize("rule", ["int4", "int8", "int4:16"])
@pytest.mark.parametrize("more", [(), ("--symmetric",), ("--dtype", "f16")])
def test_an_untied_table_is_quantized_on_request(rule, more):
    source = save(Decoder().build())
    assert not rewrite(source, *INT4, *more).ops[LOOKUP]
    result = rewrite(source, *INT4, "--quantize-as", f"embedding={rule}", *more, *VERIFY)
    assert result.ops[LOOKUP] == 1
    assert [w["format"] for w in quantized() if w["role"] == "embedding"] == [rule[:4]]


def test_a_table_that_cannot_be_quantized_is_a_warning():
    result = rewrite(Decoder().build(), *INT4, "--quantize-as", "embedding=int4:64")
    assert "not a multiple of the block size" in result.stderr and not result.ops[LOOKUP]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("head", "as in head=int8"),
        ("=int8", "as in head=int8"),
        ("head=int7", "unknown format 'int7'"),
        ("head=int8:48", "16, 32, 64, 128 or 256"),
        ("head=nvfp4:32", "has blocks of 16"),
        ("heads=int8", "the roles are"),
        ("experts=int8", "role 'experts'"),
        ("head=int5", "cannot run int5"),
    ],
)
def test_a_bad_rule_is_an_error(rule, message):
    assert message in refuse(tiny(), "--quantize", "int4", "--quantize-as", rule)


@pytest.mark.parametrize("option", ["--symmetric", "--accuracy-level=4", "--quantize-as=up=int8"])
def test_options_need_quantize(option):
    assert "needs --quantize" in refuse(tiny(), option)


@pytest.mark.parametrize("bits", [4, 8])
def test_symmetric_weights_use_the_spare_code_and_no_zero_points(bits):
    weight = awkward_weight(24, 128, np.float32)
    result = rewrite(
        matmul(weight), "--quantize", f"int{bits}", "--symmetric", "--accuracy-level", 0
    )
    (node,) = result.nodes(NBITS)
    assert len(node.input) == 3
    name = result.model.graph.input[0].name
    (values,) = evaluate(result.path, {name: np.eye(128, dtype=np.float32)})
    blocks = weight.reshape(24, -1, 32).astype(float)
    step = np.abs(blocks).max(-1, keepdims=True) / (2 ** (bits - 1) - 1) + 1e-300
    plain = np.round(blocks / step) * step - blocks
    assert np.linalg.norm(values.T - weight) < np.linalg.norm(plain)
    assert (np.frombuffer(stored_bytes(result.initializer(node.input[2])), np.float32) < 0).any()


@pytest.mark.parametrize(
    "options",
    ["", "--block-size 64", "--ep onnx-standard", "--ep cpu --features split-k", "--ep cuda"],
)
def test_a_symmetric_model_verifies(options):
    result = rewrite(tiny(), *INT4, "--symmetric", *options.split(), *VERIFY)
    assert not any(w["zero_points"] for w in quantized())
    assert ("ep.cuda.fpa_intb_gemm" in result.stdout) == (options == "--ep cuda")


def test_zero_points_are_not_dropped_from_a_quantized_model():
    once = rewrite(tiny(), *INT4, output="once.onnx")
    assert (
        "with zero points cannot be requantized" in rewrite(once.path, *INT4, "--symmetric").stderr
    )


@pytest.mark.parametrize("level", range(5))
def test_accuracy_level_is_as_given(level):
    result = rewrite(tiny(), *INT4, "--accuracy-level", level, *VERIFY)
    assert set(result.attributes(NBITS, "accuracy_level", 0)) == {level}
    slow = rewrite(tiny(), "--quantize", "int8", "--accuracy-level", level)
    assert ("very slowly" in slow.stderr) == (level != 4)


def test_the_page_lists_each_weight():
    rewrite(tiny(), *INT4, "--quantize-as", "down=int8", "--html", "page.html")
    rows = [row for row in Path("page.html").read_text().split("<tr") if "down_proj.weight<" in row]
    errors = [f"{100 * w['error']:.2g}%" for w in quantized() if w["format"] == "int8"]
    assert len(rows) == 2
    assert all("int8" in row and error in row for row, error in zip(rows, errors, strict=True))


def test_a_rule_that_no_weight_follows_is_a_warning():
    result = rewrite(tiny(), "--quantize", "int4", "--quantize-as", "*norm*=int8")
    assert "--quantize-as '*norm*' has no effect" in result.stderr


def roles_of_weights(model) -> list[str | None]:
    rewrite(model, *INT4)
    return [w["role"] for w in quantized()]


def test_an_mlp_is_known_by_its_structure_and_not_by_its_sizes():
    class WithMore(Decoder):
        def embed(self):
            g, x = self.g, super().embed()
            # A square MLP, and then two projections with a convolution's place between them.
            x = g.MatMul(g.Relu(g.MatMul(x, g.weight(32, 32))), g.weight(32, 32))
            return g.MatMul(g.CumSum(g.MatMul(x, g.weight(32, 48)), np.array(2)), g.weight(48, 32))

    assert roles_of_weights(WithMore().build())[:4] == [
        "MLP up projection",
        "MLP down projection",
        None,
        None,
    ]


def test_a_merged_decoder_has_a_head_in_each_branch():
    g = Graph()
    x, head, branches = g.input("x", [2, 64]), g.weight(64, 96), {}
    for side, op in ("then_branch", "Abs"), ("else_branch", "Neg"):
        inner = g.subgraph()
        inner.output(inner.MatMul(inner.op(op, x), head), [2, 96])
        branches[side] = inner.proto
    g.output(g.If(g.input("c", [], bool), **branches), [2, 96])
    assert roles_of_weights(g.model()) == ["lm_head"]
