"""Whatever small change is made to a graph around a pattern, rewriting keeps its results on ONNX
Runtime, and rewriting again changes nothing.

REWRITE_SEEDS=N tries N times as many graphs. A failure names its seed, and leaves its models in
the test's folder. Beyond the first round, about one mutant in three thousand is itself at fault: it
divides by its activations, aborts the runtime, or joins an empty tensor of the wrong shape, for
which the runtime returns memory that it never wrote.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.numpy_helper import to_array
from subgraphs import graphs_in
from support.checks import assert_same_interface, assert_settled
from support.cli import GQA, TRANSPOSED, Result, rewrite, save
from support.decoder import Decoder, causal, window
from support.graph import Graph
from support.mutants import Mutant, random_moves, retyped, with_value_info
from test_pass_cases import FOLDER, Arrays, fill_inputs, load, models_in

ROUNDS = int(os.environ.get("REWRITE_SEEDS", "1"))
# Relative to the largest element of an output, for the narrowest type that the model computes in.
TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2
# The mask of a prompt, and how many tokens each later call brings.
CONVERSATIONS = [([[1] * 3] * 2, [1]), ([[1] * 5], [3])]
LEFT_PADDED = ([[0, 0, 0, 1, 1, 1, 1], [1] * 7], [1])

Start = tuple[onnx.ModelProto, list[str]]


def feed_for(model: onnx.ModelProto, mask: np.ndarray, new: int) -> Arrays:
    batch, total = mask.shape
    sizes = {"batch": batch, "seq": new, "sequence": new, "past": total - new, "total": total}
    positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -new:]
    meanings = {
        "flag": total % 2,
        "input_ids": mask[:, -new:] * (3 + (17 * positions + 29 * np.arange(batch)[:, None]) % 61),
        **dict.fromkeys(["mask", "attention_mask"], mask),
        **dict.fromkeys(["positions", "position_ids"], positions),
        "last_slots": total - 1,
        "length": total,
    }
    inputs = {value.name for value in model.graph.input}
    for tensor in model.graph.initializer:
        if tensor.name in inputs:
            array = to_array(tensor)
            meanings[tensor.name] = array * 0.75 if array.dtype.kind == "f" else array

    def size_of(name: str) -> int:
        return int(name.removeprefix("size_")) if name.startswith("size_") else sizes.get(name, 2)

    return fill_inputs(model, size_of, meanings, seed=total)


def converse(session, model: onnx.ModelProto, conversation) -> list[Arrays]:
    """The outputs of each call. The model is fed its own cache back."""
    mask, calls = np.array(conversation[0]), []
    names = [value.name for value in model.graph.output]
    for new in (mask.shape[1], *conversation[1]):
        mask = np.pad(mask, [(0, 0), (0, new if calls else 0)], constant_values=1)
        feed = feed_for(model, mask, new)
        for name in feed:
            present = re.sub("^past(_key_values)?", "present", name)
            if calls and present != name and present in calls[-1]:
                feed[name] = calls[-1][present]
        calls.append(dict(zip(names, session.run(names, feed), strict=True)))
    return calls


def real_logits(session, model: onnx.ModelProto) -> list[Arrays]:
    prompt, step = converse(session, model, LEFT_PADDED)
    real = np.array(LEFT_PADDED[0]) == 1
    return [{"logits": prompt["logits"][real]}, {"logits": step["logits"]}]


def results_of(model: onnx.ModelProto, is_padded: bool) -> list[Arrays]:
    session = load(model)
    calls = [call for talk in CONVERSATIONS for call in converse(session, model, talk)]
    return calls + (real_logits(session, model) if is_padded else [])


def ignores_padding(model: onnx.ModelProto, tolerance: float) -> bool:
    """Otherwise real tokens may read padded positions, whose values are not kept."""
    session, count = load(model), sum(LEFT_PADDED[0][0])
    alone = converse(session, model, ([[1] * count], []))[0]["logits"][0]
    padded = real_logits(session, model)[0]["logits"][:count]
    limit = tolerance / 4 * largest(alone)
    return np.isfinite(limit) and np.allclose(padded, alone, rtol=0, atol=limit)


def is_sound(results: list[Arrays], precise: list[Arrays]) -> bool:
    """Results are no reference if they are not finite, or if f16 alone uses up the tolerance."""
    return all(
        np.isfinite(array).all()
        and np.allclose(array, wide[name], rtol=0, atol=HALF_TOLERANCE / 4 * largest(array))
        for call, wide in zip(results, precise, strict=True)
        for name, array in call.items()
        if array.dtype.kind == "f"
    )


def largest(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=0))


def with_norms_outside(model: onnx.ModelProto) -> onnx.ModelProto:
    """The CPU provider's GroupQueryAttention takes no norm weights, so they are spelt out."""
    model, outer = deepcopy(model), Graph()
    outer.numbers = iter(range(10**7, 10**8))
    for graph in list(graphs_in(model.graph)):
        for place, node in reversed(list(enumerate(graph.node))):
            if node.op_type != GQA or len(node.input) < 16:
                continue
            g = outer.subgraph()
            attributes = {attribute.name: attribute for attribute in node.attribute}
            epsilon = attributes["qk_norm_epsilon"]
            if not node.input[1]:
                counts = [attributes[f"{part}num_heads"].i for part in ("", "kv_", "kv_")]
                widths = g.Mul(counts, g.Shape(node.input[14]))
                node.input[:3] = g.Split(node.input[0], widths, axis=-1, out=3)
                # Without the rank of the values, the runtime would still take it for packed.
                past = next(value for value in model.graph.input if value.name == node.input[3])
                dtype = past.type.tensor_type.elem_type
                values = helper.make_tensor_value_info(node.input[2], dtype, [None] * 3)
                graph.value_info.append(values)
            for i, gain in enumerate(node.input[14:]):
                heads = g.Reshape(node.input[i], g.Concat([0, 0, -1], g.Shape(gain), axis=0))
                normed = g.SimplifiedLayerNormalization(heads, gain, epsilon=epsilon.f)
                node.input[i] = g.Reshape(normed, [0, 0, -1])
            del node.input[12:]
            node.attribute.remove(epsilon)
            graph.initializer.extend(g.proto.initializer)
            for added in reversed(g.proto.node):
                graph.node.insert(place, added)
    return model


def samples_of(model: onnx.ModelProto) -> Arrays:
    """Every value of the main graph in one call."""
    opened = deepcopy(model)
    names = [name for node in model.graph.node for name in node.output if name]
    declared = {value.name for value in model.graph.output}
    opened.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in declared)
    feed = feed_for(model, np.ones((2, 3), int), 3)
    weights = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    return weights | feed | dict(zip(names, load(opened).run(names, feed), strict=True))


@cache
def cases_of(name: str) -> list[tuple[onnx.ModelProto, list[str], bool]]:
    cases = []
    for path in sorted((FOLDER / name).glob("*.onnxtxt")):
        text = path.read_text()
        if "# NO-CPU" not in text or name == "qk-norm":
            line = re.findall("^# RUN:(.*)$", text, re.MULTILINE)[0]
            # A change may leave a required pass nothing to take.
            options = re.sub(r"--require \S+", "", line).split()
            cases.append((models_in(text)[0], options, "# EXPECT" in text))
    return cases


def from_cases(name: str) -> Callable[[Random], Start]:
    """A case of tests/passes, mostly one that is rewritten; with its pass alone, or with all."""

    def draw(random: Random) -> Start:
        cases = cases_of(name)
        model, options, _ = random.choices(cases, [1 + 4 * case[2] for case in cases])[0]
        if "--only" in options and random.random() < 0.4:
            at = options.index("--only")
            options = options[:at] + options[at + 2 :]
        return model, options

    return draw


def from_decoder(random: Random) -> Start:
    pick = random.choice
    # Only CUDA takes transposed MatMuls, and it fuses attention only in f16.
    dtype, target = pick(
        [
            *[(np.float32, [])] * 2,
            (np.float32, ["--ep", "webgpu", "--ort-version", "1.30"]),
            (np.float16, TRANSPOSED),
        ]
    )
    decoder = Decoder(
        opset=pick([13, 14, 17, 18, 20, 23]),
        dtype=dtype,
        layers=pick([1, 1, 2]),
        heads=2,
        kv_heads=pick([1, 2]),
        has_positions=pick([True, False]),
        rules=(pick([causal, causal, window(4)]),),
        mask_form=pick(["additive", "mask-first", "arithmetic", "select", "fill"]),
        bases=(pick([100.0, 1e4, None]),),
        interleaved=pick([True, False]),
        scale_on=pick(["scores", "query", "both", "divisor"]),
        softcap=pick([0.0, 0.0, 2.0]),
        sinks=pick([False, False, True]),
        qk_norm=pick([None, "whole", "before-transpose", "after-transpose"]),
        qkv=pick(["separate", "separate", "split", "sliced-vkq"]),
        biased=pick(["", "qkv", "qv"]),
        weights=pick(["folded", "checkpoint", "int4-zero-points"]),
    )
    return decoder.build(), ["--max-seq-len", "64", *target]


# Where graphs come from, how many there are, and the pass that they are built around.
FAMILIES: dict[str, tuple[Callable[[Random], Start], int, str]] = {
    **{
        name: (from_cases(name), 40, name)
        for name in (
            *("clean-up", "layer-norm", "rms-norm", "gelu", "silu", "skip-norm", "unflatten-gemm"),
            *("gqa", "qk-norm", "pack-qkv", "transposed-matmul"),
            *("share-weights", "fold-initializers"),
        )
    },
    "moves": (lambda random: (random_moves(random), []), 80, "clean-up"),
    "decoder": (from_decoder, 30, "gqa"),
}


def try_seed(family: str, seed: int) -> str:
    """Checks one mutant, and says whether it was "invalid", "left" or "taken"."""
    random, (draw, _, name) = Random(f"{family} {seed}"), FAMILIES[family]
    model, options = draw(random)
    if family not in ("moves", "decoder") and random.random() < 0.2:
        model = retyped(model, np.float32, random.choice([np.float16, np.float16, np.float64]))
    try:
        samples = samples_of(model)
    except Exception:  # The runtime's errors share no narrower base class.
        return "invalid"
    mutant = Mutant(model, samples, random)
    changes = [mutant.mutate() for _ in range(random.choice([1, 1, 2, 3]))]
    is_half = any(array.dtype == np.float16 for array in samples.values())
    tolerance = HALF_TOLERANCE if is_half else TOLERANCE
    try:
        mutant.model = with_value_info(mutant.model, samples_of(mutant.model), random)
        is_padded = family == "decoder" and ignores_padding(mutant.model, tolerance)
        expected = results_of(mutant.model, is_padded)
        twin = retyped(mutant.model, np.float16, np.float32)
        precise = results_of(twin, is_padded) if is_half else expected
    except Exception:
        return "invalid"
    if not is_sound(expected, precise):
        return "invalid"

    # The old operand may be dead now. Without clean-up it would count as a reader, in one run only.
    if "take_another_operand" in changes and "--only" in options:
        options = [*options, "--only", "clean-up"]
    try:
        # Lowering refuses some models, and has its own tests.
        result = rewrite(save(mutant.model), *options, "--skip", "lower")
        assert_same_interface(result)
        assert_same_results(result, result.model, expected, tolerance, is_padded)
        assert_settled(result)
    except Exception as error:
        error.add_note(f"seed {seed}: {changes}, {options}, in {Path.cwd()}")
        raise
    has_fired = result.has_applied(name)
    # A decoder counts only if it was tried with padding too.
    return "taken" if has_fired and (is_padded or family != "decoder") else "left"


def assert_same_results(
    result: Result,
    model: onnx.ModelProto,
    expected: list[Arrays],
    tolerance: float,
    is_padded: bool = False,
) -> None:
    """`model` is the result's, in a form that loads."""
    # Fused attention keeps its cache in its own way; the later calls show that it is right.
    has_own_cache = result.has_applied("gqa")
    actual = results_of(with_norms_outside(model), is_padded)
    for before, after in zip(expected, actual, strict=True):
        for output, array in before.items():
            if not (has_own_cache and output.startswith("present")):
                assert_close(after[output], array, tolerance, output)


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float, name: str) -> None:
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)
        return
    limit = tolerance * largest(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, err_msg=name, strict=True)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sampled(one_in=3)
def test_mutants_keep_their_results_and_settle(family: str) -> None:
    """Any new case in tests/passes changes the draws, so a poor round is made longer."""
    count, outcomes = FAMILIES[family][1] * ROUNDS, Counter[str]()
    for seed in range(2 * count):
        outcomes[try_seed(family, seed)] += 1
        valid = outcomes["taken"] + outcomes["left"]
        if outcomes.total() >= count and valid >= count / 2 and outcomes["taken"] >= count / 6:
            return
    pytest.fail(f"too few mutants were valid, or were taken: {outcomes}")
