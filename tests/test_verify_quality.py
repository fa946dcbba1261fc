"""KL divergence, top-1 agreement and perplexity, against numpy."""

import json
from pathlib import Path

import numpy as np
import pytest
from compare_decoders import empty_cache
from support.checks import RUNTIME, VERIFY, session_for
from support.cli import refuse, rewrite, run, save, snapshot
from support.decoder import Decoder
from support.graph import Graph
from support.verification import verification

pytestmark = pytest.mark.usefixtures("short_context")

IDS = np.random.default_rng(0).integers(0, 64, 40)
# Without int8 activations, one call of many tokens gives what many calls of one do.
INT4 = ("--quantize", "int4", "--features", "split-k", "--ep", "cpu")


def log_probabilities(path: Path, ids: np.ndarray) -> np.ndarray:
    session, row = session_for(path), ids[None]
    feed = {"input_ids": row, "attention_mask": 0 * row + 1, "position_ids": [range(len(ids))]}
    feed |= {name: past.astype(np.float32) for name, past in empty_cache(session, 1, {}).items()}
    logits = session.run(["logits"], feed)[0][0].astype(float)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


@pytest.mark.parametrize("features", ["split-k", "last-token-logits", "static-cache"])
def test_figures_are_the_usual_ones(features):
    plain = rewrite(Decoder().build(), *INT4, output="plain.onnx")
    result = rewrite(plain.source, *INT4, "--features", features)
    np.save("ids.npy", IDS)
    quality = verification(result.source, result.path, "--tokens", "ids.npy")["quality"]
    p, q = (log_probabilities(path, IDS[:-1]) for path in (plain.source, plain.path))
    kl = (np.exp(p) * (p - q)).sum(1)
    assert (quality["tokens"], quality["text"]) == (39, "ids.npy")
    assert [quality["kl"], quality["worst_kl"]] == pytest.approx([kl.mean(), kl.max()], rel=1e-3)
    assert quality["top1"] == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)))
    expected = [np.exp(-x[np.arange(39), IDS[1:]].mean()) for x in (p, q)]
    assert list(quality["perplexity"].values()) == pytest.approx(expected, rel=1e-3)


def test_sampled_text_is_the_same_each_time_and_ranks_the_formats():
    source = save(Decoder().build())
    int8, int4 = (rewrite(source, "--quantize", f, output=f"{f}.onnx") for f in ("int8", "int4"))
    figures = [verification(source, b)["quality"] for b in (source, int8.path, int4.path)]
    assert figures[2] == verification(source, int4.path)["quality"]
    assert figures[0]["kl"] < 1e-6 < figures[1]["kl"] < figures[2]["kl"] / 5
    assert (figures[0]["top1"], figures[0]["tokens"], figures[0]["text"]) == (1, 512, None)
    # Text from elsewhere would surprise the model more than no model at all.
    assert len({f["perplexity"]["before"] for f in figures}) == 1
    assert figures[0]["perplexity"]["before"] < 64


def test_max_kl_is_a_gate():
    source = save(Decoder().build())
    gated = (source, "--quantize", "int4", *VERIFY, "--report", "-", "--max-kl")
    kl = json.loads(run(*gated, 10, "--dry-run").stdout)["verify"]["quality"]["kl"]
    before = snapshot()
    done = run(*gated, kl * 0.99, status=1)
    assert snapshot() == before and "--max-kl" in done.stderr and "--verify:" not in done.stderr
    assert json.loads(run(*gated, kl * 1.01).stdout)["written"]
    verification(source, Path("model.rewritten.onnx"), "--max-kl", kl * 0.9, status=1)


@pytest.mark.parametrize(
    ("content", "tokens"),
    [
        (b"5 9 2 41\n", 3),
        (b"\xef\xbb\xbf5,\r\n9,\r\n2,\r\n41", 3),
        (b"[5, 9, 2, 41]", 3),
        (b"[[5, 9, 2], [41, 7], [3]]", 3),
        (b"[5, 9, 2]\n[41, 7]\n", 3),
        (b"7 " * 600, 599),  # more than the context
    ],
)
def test_tokens_as_people_save_them(content, tokens):
    result = rewrite(Decoder().build())
    Path("ids").write_bytes(content)
    assert (
        verification(result.source, result.path, "--tokens", "ids")["quality"]["tokens"] == tokens
    )


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"Once upon a time", "tokenizer"),
        (b'{"input_ids": [1, 2]}', "only the list"),
        (b"1 2\n3.5", "line 2 has '3.5'"),
        (b"1 -2", "'-2'"),
        (b"1 64", "64 is outside"),
        (b"", "no sequence"),
        ("1 2 3".encode("utf-16"), "UTF-16"),
        (b"1 " * (2**20 + 1), "limit"),
    ],
    ids=range(8),
)
def test_bad_tokens_are_refused(content, complaint):
    source = save(Decoder(layers=1).build())
    Path("ids").write_bytes(content)
    message = refuse("verify", source, source, "--ort-lib", RUNTIME, "--tokens", "ids")
    assert "ids: " in message and complaint in message


def test_a_gate_that_cannot_be_measured_is_an_error():
    g = Graph()
    g.output(g.Neg(g.input("x", [2]), out="y"), [2])
    source = save(g.model())
    assert verification(source, source)["quality"] is None
    assert "no token ids" in refuse(source, *VERIFY, "--max-kl", 1)
    assert "--max-kl needs --verify" in refuse(source, "--max-kl", 1)
