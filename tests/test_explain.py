"""`--explain` and the gates: why something was not rewritten."""

import json

import numpy as np
import pytest
from support.cli import GQA, refuse, rewrite, run, save
from support.decoder import Decoder, causal, tiny

pytestmark = pytest.mark.usefixtures("short_context")


def sabotaged(*odd: int, layers: int = 30):
    """Some layers take their softmax over the queries."""

    class Sabotaged(Decoder):
        def softmax(self, scores: str) -> str:
            return self.g.Softmax(scores, axis=-2 if self.layer in odd else -1)

    return Sabotaged(layers=layers).build()


def test_sabotaged_layer_is_named_with_its_node_and_reason():
    model = sabotaged(17)
    node = [node.name for node in model.graph.node if node.op_type == "Softmax"][17]
    result = rewrite(model)
    assert result.ops[GQA] == 29
    assert "29 of 30 layers" in result.stdout
    title, reason = result.reason("gqa").splitlines()
    assert title == f"gqa did not rewrite layer 17, at '{node}':"
    assert "softmax" in reason.lower()
    assert "layer 17" in result.reason("pack-qkv")


def test_identical_reasons_are_grouped():
    reason = rewrite(sabotaged(1, 2, 3, 6, layers=8)).reason("gqa")
    assert reason.count("gqa did not rewrite") == 1
    assert "layers 1-3, 6" in reason and "and 3 more" in reason


def test_different_reasons_are_not_grouped():
    class Mixed(Decoder):
        def softmax(self, scores: str) -> str:
            weights = self.g.Softmax(scores, axis=-2 if self.layer == 0 else -1)
            return self.g.Sqrt(weights) if self.layer == 2 else weights

    reason = rewrite(Mixed(layers=3).build()).reason("gqa")
    assert "gqa did not rewrite layer 0," in reason and "gqa did not rewrite layer 2," in reason


def test_the_option_that_would_help_does_help():
    source = tiny("--dtype", "float32", "--layers", "5")
    reason = rewrite(source, "--ep", "cuda").reason("gqa")
    assert all(words in reason for words in ("layers 0-4", "f32", "try --dtype f16, or --ep cpu"))
    assert rewrite(source, "--ep", "cuda", "--dtype", "f16").ops[GQA] == 5
    assert rewrite(source, "--ep", "cpu").ops[GQA] == 5


def test_nothing_left_is_said():
    assert (
        run(save(Decoder().build()), "--explain", "-q").stdout.strip()
        == "Every pass was applied wherever it found its pattern."
    )


def test_summary_points_to_the_explanation():
    text = run(save(sabotaged(1, layers=2))).stdout
    assert "--explain" in text and "gqa did not rewrite" not in text


def summary_rows(*args: object) -> list[str]:
    table = run(*args, "--dry-run").stdout.partition("\n\n")[0]
    return [" ".join(row.split()) for row in table.splitlines()]


def test_summary_gives_the_reason_in_place():
    rows = summary_rows(save(sabotaged(17)))
    at = rows.index("gqa fused attention in 29 of 30 layers")
    assert rows[at + 1] == "not applied to layer 17: the Softmax is not over the keys"
    assert sum("layer 17" in row for row in rows) == 1


def test_summary_names_the_option_and_omits_what_merely_follows():
    rows = summary_rows(tiny("--dtype", "float32"), "--ep", "cuda")
    (gqa,) = [row for row in rows if row.startswith("gqa ")]
    assert gqa.startswith("gqa not applied: ") and gqa.endswith("; try --dtype f16, or --ep cpu")
    assert not any(row.startswith("pack-qkv") for row in rows)


def test_clean_up_counts_the_nodes_that_are_gone():
    rows = summary_rows(save(Decoder().build()), "--only", "clean-up")
    (nodes,) = [row for row in rows if row.startswith("nodes ")]
    before, after = map(int, nodes.split()[1::2])
    assert f"clean-up removed {before - after} nodes" in rows


def test_skipping_is_offered_only_where_it_lifts_every_restriction():
    model = Decoder().build()
    assert "(--skip gqa avoids these restrictions):" in rewrite(model).stdout
    assert "When you call this model:" in rewrite(model, "--features", "static-cache").stdout


def test_failed_requirement_explains_itself():
    complaint = refuse(save(sabotaged(17)), "--require", "gqa", "-q", status=1)
    assert "applied to only 29 of 30 layers" in complaint
    assert "gqa did not rewrite layer 17" in complaint


def test_report_lists_each_candidate():
    text = run(save(sabotaged(1, 3, layers=4)), "--report", "-").stdout
    (row,) = [row for row in json.loads(text)["passes"] if row["name"] == "gqa"]
    assert (row["taken"], row["already"], row["left"]) == (2, 0, 2)
    assert [reason["layer"] for reason in row["reasons"]] == [1, 3]
    assert len({reason["node"] for reason in row["reasons"]}) == 2


def test_layers_keep_their_numbers_after_one_that_is_not_fused():
    def blind(d):
        return d.g.Less(d.key_slot, d.query_slot)

    model = Decoder(dtype=np.float16, qk_norm="before-transpose", rules=(blind, causal)).build()
    result = rewrite(model, "--ep", "cuda", "--max-seq-len", 64)
    assert "did not rewrite layer 0" in result.reason("gqa")
    assert "did not rewrite layer 1" in result.reason("qk-norm")
