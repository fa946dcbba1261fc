"""tools/sweep_exports.py lets rounding pass, and not damage."""

import pytest
import sweep_exports
from exports import open_session
from onnx import TensorProto, helper
from support.cli import BINARY, save
from support.decoder import Decoder, window
from support.graph import Graph
from sweep_exports import F16_ROUNDING, F32_ROUNDING, INT8_ROUNDING, Export, invalidity, with_noise


class Routed(Decoder):
    """Each token takes the larger half of its feed-forward network's outputs, so ties are near."""

    def feed_forward(self, x):
        y = super().feed_forward(x)
        _, chosen = self.g.TopK(y, [self.hidden // 2], out=2)
        return self.g.Tile(self.g.GatherElements(x, chosen, axis=-1), [1, 1, 2])


def disagreement(before, after, rounding):
    export = Export(before.build().SerializeToString())
    return export.disagreement(open_session(after.build().SerializeToString()), rounding)


@pytest.mark.parametrize("rounding", [F32_ROUNDING, F16_ROUNDING, INT8_ROUNDING])
@pytest.mark.parametrize("family", [Decoder, Routed])
def test_damage_to_a_few_positions_is_found(family, rounding):
    assert disagreement(family(), family(), rounding) is None
    assert "left-padded" in disagreement(family(), family(hides_padding=False), rounding)


def test_window_that_only_the_last_token_feels_is_found():
    assert "single: 1 of 22" in disagreement(Decoder(), Decoder(rules=(window(21),)), F32_ROUNDING)


def test_flipped_choices_are_not_damage():
    export = Export(Routed(layers=1).build().SerializeToString())
    rounded = open_session(with_noise(export.content, F16_ROUNDING))
    assert max(export.errors(rounded, scenario).max() for scenario in export.scenarios) > 0.1
    assert export.disagreement(rounded, F16_ROUNDING) is None


@pytest.mark.parametrize(("op", "is_valid"), [("Exp", True), ("Cos", False)])
def test_types_are_checked_behind_the_runtimes_own_operators(op, is_valid):
    g = Graph(18, helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    normed = g.SimplifiedLayerNormalization(g.input("x", [2, 4]), g.input("gain", [4]))
    g.output(g.op(op, g.Tanh(normed)), [2, 4])
    assert (invalidity(save(g.model())) is None) == is_valid


def test_command_prints_each_failure(capsys):
    save(Decoder().build(), "models/good.onnx")
    arguments = ["models", "--mode", "plain", "--jobs", "1", "--rewrite"]
    assert sweep_exports.main([*arguments, str(BINARY)]) == 0
    assert sweep_exports.main([*arguments, "false"]) == 1
    assert "models/good [plain]: exit 1" in capsys.readouterr().out
