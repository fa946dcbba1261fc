"""JSON as Python writes it, which is more than the standard allows."""

import json
from math import inf, nan
from pathlib import Path

import pytest
from support.cli import GQA, refuse, rewrite
from support.decoder import Decoder, tiny


def table_length():
    result = rewrite(Decoder().build())
    return result.initializer(result.nodes(GQA)[0].input[7]).dims[0]


@pytest.mark.parametrize("indent", [None, 2])
def test_numbers_that_json_lacks_do_not_hide_the_context_length(indent):
    config = {"note": 'a " NaN \\', "limits": [-inf, inf, nan], "n_positions": 300, "last": nan}
    Path("config.json").write_text(json.dumps(config, indent=indent))
    assert table_length() == 300


@pytest.mark.parametrize("length", [inf, -inf, nan])
def test_context_length_that_is_not_finite_counts_as_not_given(length):
    Path("config.json").write_text(json.dumps({"max_position_embeddings": length}))
    Path("genai_config.json").write_text(json.dumps({"model": {"context_length": 303, "x": inf}}))
    assert table_length() == 303


def test_strings_and_lines_are_as_written():
    Path("eps.json").write_text('{"version":\n1,\n"a \\" NaN Infinity": NaN}')
    assert "eps.json:3: 'a \" NaN Infinity' is not" in refuse(tiny(), "--ep-file", "eps.json")


@pytest.mark.parametrize("scale", [inf, -inf, nan])
def test_scale_that_is_not_finite_is_refused(scale):
    scales = {"k_scales": [1, scale], "v_scales": [1, 1]}
    Path("scales.json").write_text(json.dumps({"scales": scales}))
    options = ("--features", "fp8-kv-cache", "--kv-cache-scale-file", "scales.json")
    assert "'k_scales' may hold only positive numbers" in refuse(tiny(), *options)
