"""onnxruntime-genai runs a result with the configuration that the example writes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compare_decoders import DTYPES, empty_cache
from support.checks import session_for
from support.cli import BINARY, LIBRARY, ROOT, rewrite
from support.decoder import VOCAB, Decoder

PROMPT, NEW_TOKENS = [5, 9, 2, 41, 7], 10


def run_example(model, *args):
    config = {"hidden_size": 32, "bos_token_id": 1, "eos_token_id": [0], "pad_token_id": None}
    model.with_name("config.json").write_text(json.dumps(config))
    command = [sys.executable, ROOT / "examples/genai/generate.py", model, "--rewrite", BINARY]
    done = subprocess.run([*command, *map(str, args)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def greedy_without_cache(path):
    model, ids = session_for(path), list(PROMPT)
    for _ in range(NEW_TOKENS):
        known = {
            "input_ids": [ids],
            "attention_mask": [[1] * len(ids)],
            "position_ids": [range(len(ids))],
            **empty_cache(model, 1, {}),
        }
        feed = {i.name: np.array(known[i.name], DTYPES[i.type]) for i in model.get_inputs()}
        ids.append(int(model.run(["logits"], feed)[0][0, -1].argmax()))
    return ids[len(PROMPT) :]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--features last-token-logits",
        "--features static-cache,last-token-logits",
        "--features static-cache --ep onnx-standard",
    ],
)
def test_genai_generates_what_the_export_does(options):
    result = rewrite(Decoder().build(), "--max-seq-len", 64, *options.split(), output="a/m.onnx")
    printed = run_example(result.path, "--tokens", NEW_TOKENS, "--ids", *PROMPT)
    assert list(map(int, printed.split())) == greedy_without_cache(result.source)


def test_genai_runs_a_quantized_model():
    result = rewrite(Decoder().build(), "--max-seq-len", 64, "--quantize", "int4")
    printed = run_example(result.path, "--tokens", NEW_TOKENS, "--ids", *PROMPT)
    assert list(map(int, printed.split())) == greedy_without_cache(result.path)


def test_genai_runs_our_operators():
    options = ("--quantize", "int5", "--features", "split-k", "--ep", "cpu")
    result = rewrite(Decoder().build(), "--max-seq-len", 64, *options, output="a/m.onnx")
    printed = run_example(
        result.path, "--ops-lib", LIBRARY, "--tokens", NEW_TOKENS, "--ids", *PROMPT
    )
    assert list(map(int, printed.split())) == greedy_without_cache(result.path)


def test_configuration_comes_from_the_graph():
    model = Decoder(layers=3, has_positions=False).build()
    run_example(rewrite(model, "--features", "static-cache", "--max-seq-len", 48).path)
    config = json.loads(Path("genai_config.json").read_text())
    assert config["search"] == {"max_length": 48, "past_present_share_buffer": True}
    assert (config["model"]["vocab_size"], config["model"]["pad_token_id"]) == (VOCAB, 0)
    decoder = config["model"]["decoder"]
    sizes = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_size")
    assert [decoder[key] for key in sizes] == [3, 4, 2, 16]
    assert "position_ids" not in decoder["inputs"]
