"""A call outside a fused model's assumptions is right, or it is refused."""

import json
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from compare_decoders import DTYPES, PAST, PRESENT, SCENARIOS, relative_error
from onnx import TensorProto, helper
from support.checks import assert_settled, disagreements, session_for
from support.cli import rewrite, run, save
from support.decoder import Decoder, causal_and, window

pytestmark = pytest.mark.usefixtures("short_context")

RIGHT = ("--padding", "right")
STATIC = ("--features", "static-cache", "--max-seq-len", 32)


@dataclass
class Call:
    """`mask` has a word of digits for each row. Positions count real tokens unless given."""

    mask: str
    new: int
    positions: list[list[int]] | None = None
    trim: int = 0  # slots to cut from the head of the KV cache first


def converse(session: onnxruntime.InferenceSession, calls: list[Call]) -> np.ndarray:
    """The logits of the real tokens of the last call."""
    rng, names = np.random.default_rng(0), [out.name for out in session.get_outputs()]
    batch = len(calls[0].mask.split())
    cache = {
        i.name: np.zeros([batch, *(n if isinstance(n, int) else 0 for n in i.shape[1:])])
        for i in session.get_inputs()
        if i.name.startswith(PAST)
    }
    for call in calls:
        mask = np.array([[int(c) for c in row] for row in call.mask.split()])
        counted = np.maximum((mask != 0).cumsum(1) - 1, 0)[:, -call.new :]
        known = {
            "input_ids": rng.integers(3, 64, (batch, call.new)),
            "attention_mask": mask,
            "position_ids": np.array(call.positions) if call.positions else counted,
            **{name: array[:, :, call.trim :] for name, array in cache.items()},
        }
        feed = {i.name: known[i.name].astype(DTYPES[i.type]) for i in session.get_inputs()}
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        cache = {name: outputs[name.replace(PAST, PRESENT)] for name in cache}
    logits = outputs["logits"]
    return logits[mask[:, -call.new :] != 0] if logits.shape[1] == call.new else logits


def optimized(path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


PROMPT, PROMPTS = Call("11111", 5), Call("11111 11111", 5)
# The calls, and the assumption that they break.
BROKEN = {
    "padding in a later call": ([PROMPT, Call("111111100", 4)], "padding-first-call"),
    "hole in a later call": ([PROMPT, Call("111111011", 4)], "padding-first-call"),
    "paused row": ([PROMPTS, Call("111110 111111", 1), Call("1111101 1111111", 1)], "padding-"),
    "cached token masked": ([PROMPT, Call("110111", 1, [[5]])], "consecutive-positions"),
    "gap in a prompt": ([Call("11111", 5, [[0, 1, 2, 7, 8]])], "consecutive-positions"),
    "gap between calls": ([PROMPT, Call("111111", 1, [[9]])], "consecutive-positions"),
    "gap in one row": ([PROMPTS, Call("111111 111111", 1, [[5], [6]])], "consecutive-positions"),
    "position repeated": ([PROMPT, Call("111111", 1, [[4]])], "consecutive-positions"),
    "packed by positions": ([Call("11111", 5, [[0, 1, 2, 0, 1]])], "consecutive-positions"),
    "packed by mask": ([Call("11122", 5)], "padding-first-call"),
    "cache and mask trimmed": ([PROMPT, Call("1111", 1, [[5]], trim=2)], "consecutive-positions"),
    "cache trimmed": ([PROMPT, Call("111111", 1, trim=2)], "cache-fed-back"),
    "right padding counted": (
        [Call("11100 11111", 5), Call("111001 111111", 1, [[5], [5]])],
        "consecutive-positions",
    ),
}
LEFT_PADDED = [Call("00111 11111", 5)]


@pytest.mark.parametrize("options", [(), RIGHT, ("--quantize", "int8")])
def test_the_error_names_the_broken_assumption(options):
    result = rewrite(Decoder().build(), *options)
    for session in (session_for(result.path), optimized(result.path)):
        for calls, assumption in BROKEN.values():
            with pytest.raises(Exception, match=f"broken assumption {assumption}"):
                converse(session, calls)


def test_without_the_guard_those_calls_are_wrong():
    result = rewrite(Decoder().build(), "--skip", "guard")
    before, after = session_for(result.source), session_for(result.path)
    assert not any("guard" in node.name for node in result.model.graph.node)
    for name in ("hole in a later call", "gap in a prompt", "gap between calls"):
        calls, _ = BROKEN[name]
        assert relative_error(converse(after, calls), converse(before, calls)) > 0.1, name


@pytest.mark.parametrize("options", [RIGHT, STATIC, (*STATIC, "--ep", "onnx-standard")])
@pytest.mark.parametrize("mask", ["00111 11111", "11011"])
def test_padding_must_be_on_the_right_where_that_was_chosen(options, mask):
    session = session_for(rewrite(Decoder().build(), *options).path)
    with pytest.raises(Exception, match="broken assumption right-padding"):
        converse(session, [Call(mask, 5)])


@pytest.mark.parametrize(
    "calls",
    [
        [Call("11111", 5, [[7, 8, 9, 10, 11]])],
        [Call("01011 00000", 5), Call("010111 000001", 1)],
        [Call("0011", 4, [[0, 1, 2, 3]]), Call("0011111", 3, [[4, 5, 6]])],
        [Call("1000", 4), Call("100011111", 5)],
        [Call("1", 1), Call("11", 1)],
    ],
)
def test_unusual_calls_that_are_right_are_accepted(calls):
    result = rewrite(Decoder().build())
    before, after = session_for(result.source), session_for(result.path)
    assert relative_error(converse(after, calls), converse(before, calls)) < 1e-4


def test_a_right_padded_prompt_may_be_followed_by_a_longer_chunk():
    result, calls = rewrite(Decoder().build(), *RIGHT), [Call("1000", 4), Call("100011111", 5)]
    before, after = session_for(result.source), session_for(result.path)
    assert relative_error(converse(after, calls), converse(before, calls)) < 1e-4


@pytest.mark.parametrize(
    ("decoder", "is_refused"),
    [
        (Decoder(), False),
        (Decoder(has_positions=False), True),
        (Decoder(rules=(window(4),)), True),
        (Decoder(rules=(window(64),)), False),
    ],
)
def test_padding_between_tokens_is_refused_only_where_it_changes_the_result(decoder, is_refused):
    wrong = disagreements(rewrite(decoder.build()))
    assert list(wrong) == ["right-padded"] * is_refused
    assert all(verdict.startswith("refused") for verdict in wrong.values())


def test_positions_are_checked_without_a_mask():
    session = session_for(rewrite(Decoder(has_mask=False).build()).path)
    converse(session, [PROMPT, Call("111111", 1)])
    with pytest.raises(Exception, match="broken assumption consecutive-positions"):
        converse(session, BROKEN["gap between calls"][0])


def test_positions_are_checked_if_only_the_mask_reads_them():
    def same_sequence(d):
        """As transformers tells packed sequences apart, here within the new tokens."""
        g = d.g
        start = g.unsqueeze(g.Sub(g.unsqueeze(d.slots, 0), "position_ids"), 1, 3)
        restarts = g.Less(g.ReduceMin(start, [2]), g.Sub(start, 20))
        return g.Or(g.Not(restarts), g.GreaterOrEqual(d.key_slot, start))

    result = rewrite(Decoder(bases=(None,), rules=(causal_and(same_sequence),)).build())
    assert result.has_applied("gqa"), result.stdout
    with pytest.raises(Exception, match="broken assumption consecutive-positions"):
        converse(session_for(result.path), [Call("1" * 30, 30, [[*range(25), *range(5)]])])


@pytest.mark.parametrize("first", [None, RIGHT])
@pytest.mark.parametrize("features", ["static-cache", "static-cache,last-token-logits"])
def test_under_graph_capture_the_outputs_become_nan(first, features):
    source = save(Decoder().build())
    step = rewrite(source, *first, output="first.onnx").path if first else source
    result = rewrite(step, "--ep", "cuda", "--max-seq-len", 32, "--features", features)
    checks = [n.op_type for n in result.model.graph.node if n.name.startswith("broken")]
    assert checks == ["Gather"]
    session = session_for(result.path)
    assert np.isfinite(converse(session, [PROMPTS, Call("111111 111111", 1)])).all()
    for calls in (LEFT_PADDED, BROKEN["gap between calls"][0], BROKEN["hole in a later call"][0]):
        assert np.isnan(converse(session, calls)).all()
    assert_settled(result)


def test_a_scalar_output_stays_a_scalar_where_it_can_become_nan():
    model = Decoder(has_positions=False).build()
    model.graph.node.append(helper.make_node("Size", ["input_ids"], ["size"]))
    model.graph.node.append(helper.make_node("Cast", ["size"], ["count"], to=TensorProto.FLOAT))
    model.graph.output.append(helper.make_tensor_value_info("count", TensorProto.FLOAT, []))
    fused = rewrite(model, "--max-seq-len", 32, *RIGHT, output="fused.onnx")
    result = rewrite(fused.path, "--ep", "openvino")
    session = session_for(result.path)
    cache = {i.name: np.zeros((1, 2, 0, 16), np.float32) for i in session.get_inputs()[2:]}
    for mask, is_broken in ([1, 1, 0], False), ([0, 1, 1], True):
        feed = {"input_ids": np.full((1, 3), 5), "attention_mask": np.array([mask])}
        (count,) = session.run(["count"], feed | cache)
        assert count.shape == () and np.isnan(count) == is_broken


def test_last_token_logits_apply_behind_a_guard():
    static = rewrite(Decoder().build(), "--ep", "cuda", *STATIC, output="static.onnx")
    options = ("--ep", "cuda", "--features", "last-token-logits")
    assert rewrite(static.path, *options).has_applied("last-token-logits")


@pytest.mark.parametrize("options", [(), RIGHT, STATIC])
def test_a_second_run_keeps_the_guard_and_the_interface(options):
    result = rewrite(Decoder().build(), *options)
    assert_settled(result)
    run(result.path, "--dry-run", "--require", "guard")
    plain = rewrite(result.source, "--skip", "guard", *options, output="plain.onnx")
    facts = [json.loads(run("inspect", "--json", r.path).stdout) for r in (result, plain)]
    for key in ("roles", "layers", "padding", "context", "cache"):
        assert facts[0][key] == facts[1][key]


def test_the_report_says_which_assumptions_are_checked():
    source = save(Decoder().build())
    for options, expected in [
        ((), {"padding-first-call", "consecutive-positions"}),
        (STATIC, {"right-padding", "consecutive-positions"}),
        (("--skip", "guard"), set()),
    ]:
        report = json.loads(run(source, "--dry-run", "--report", "-", *options).stdout)
        assert {a["id"] for a in report["assumptions"] if a["guarded"]} == expected
        assert "cache-fed-back" in {a["id"] for a in report["assumptions"]}
    assert "raises an error" in run(source, "--dry-run").stdout
    assert "are NaN" in run(source, "--dry-run", "--ep", "cuda", *STATIC).stdout


def test_a_model_with_nothing_fused_gets_no_guard():
    result = rewrite(Decoder().build(), "--skip", "gqa")
    assert not result.has_applied("guard")
    assert disagreements(result, SCENARIOS) == {}
