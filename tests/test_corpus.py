"""Real exports of a few families by every exporter, all of which must fuse."""

import onnx
import pytest
from compare_decoders import SCENARIOS
from support.checks import NO_MID_ROW_PADDING, VERIFY, assert_same_generation, assert_settled
from support.cli import GQA, GUARD_NAMES, TRANSPOSED, rewrite
from support.corpus import exports, needs_exports

EXPORTS = exports("corpus")
pytestmark = needs_exports("corpus")


def test_archive_is_whole():
    assert len(EXPORTS) >= 108


@pytest.mark.parametrize("name", sorted(EXPORTS))
@pytest.mark.sampled(one_in=2)
def test_export_fuses_and_agrees(name):
    model = onnx.load_from_string(EXPORTS[name])
    result = rewrite(model, *(TRANSPOSED if name.endswith("fp16") else ("--ep", "cpu")))
    assert result.ops[GQA] == 2, result.stdout
    has_experts = any(node.op_type == "TopK" for node in model.graph.node)
    guard = [node for node in result.model.graph.node if node.name.startswith(GUARD_NAMES)]
    assert len(guard) <= 55
    assert has_experts or result.ops.total() - len(guard) <= 90

    scenarios = SCENARIOS
    has_window = max(result.attributes(GQA, "local_window_size", -1)) > 0
    if any(node.op_type == GQA for node in model.graph.node):
        # The export keeps its own contract, under which left padding gives arbitrary results.
        scenarios = {name: s for name, s in SCENARIOS.items() if "left" not in name}
    elif has_window or "position_ids" not in {value.name for value in model.graph.input}:
        assert "after a right-padded prompt" in result.stdout
        scenarios = NO_MID_ROW_PADDING
    assert_same_generation(result, scenarios)
    assert_settled(result)


@pytest.mark.parametrize("name", [n for n in sorted(EXPORTS) if "mixtral" in n or "moe" in n])
@pytest.mark.sampled(one_in=3)
def test_routers_are_taken_and_agree(name):
    options = ("--ep", "cpu", "--dtype", "f16", "--features", "bf16x3-router")
    result = rewrite(onnx.load_from_string(EXPORTS[name]), *options, *VERIFY)
    assert result.ops["RouterMatMul"] == 2
    assert result.stdout.count(" same ") >= 6
