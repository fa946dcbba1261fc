"""Published models that are no decoders come out loadable, with the same results."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from support.checks import assert_same_outputs, assert_settled
from support.cli import GQA, TRANSPOSED, rewrite

TOKENS = np.array([[101, 7592, 2088, 2003, 2307, 102], [101, 2748, 102, 0, 0, 0]])
PHONEMES = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])

MODELS = {
    "text-encoder": (
        "Xenova/all-MiniLM-L6-v2",
        "onnx/model.onnx",
        {"input_ids": TOKENS, "attention_mask": np.sign(TOKENS), "token_type_ids": 0 * TOKENS},
    ),
    "voice": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        {
            "input": PHONEMES,
            "input_lengths": np.array([PHONEMES.size]),
            "scales": np.array([0, 1, 0], np.float32),  # Both noise scales are off.
        },
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_same_results(name):
    repository, file, feed = MODELS[name]
    result = rewrite(Path(hf_hub_download(repository, file)), *TRANSPOSED)
    assert "not a decoder" in result.stderr
    assert result.ops[GQA] == result.ops["FusedMatMul"] == 0
    assert_same_outputs(result, feed, tolerance=1e-4)
    assert_settled(result)

    for_cpu = rewrite(result.source)
    assert_same_outputs(for_cpu, feed, tolerance=1e-4)
