"""An inner value that is also an output keeps its meaning under the options that change others."""

import numpy as np
import onnx
import pytest
from exports import open_session
from support.agreement import SCENARIOS, Reference
from support.checks import assert_same_outputs
from support.cli import rewrite
from support.decoder import Decoder
from support.graph import Graph
from sweep_exports import F32_ROUNDING

pytestmark = pytest.mark.usefixtures("short_context")

LAST = ("--features", "last-token-logits")


class ShowsHiddenState(Decoder):
    def feed_forward(self, x: str) -> str:
        return self.g.output(super().feed_forward(x))


class ShowsProjection(Decoder):
    def feed_forward(self, x: str) -> str:
        if self.layer == 0:
            self.g.output(self.linear(x, self.hidden, 8))
        return super().feed_forward(x)


def assert_agrees(model: onnx.ModelProto, result) -> None:
    Reference(model).assert_agrees(open_session(result.path), list(SCENARIOS), F32_ROUNDING)


@pytest.mark.parametrize("decoder", [ShowsHiddenState, ShowsProjection])
def test_matmul_of_a_layer_is_not_taken_for_a_head(decoder):
    model = decoder().build()
    result = rewrite(model, *LAST)
    assert result.model.graph.output[-1].type.tensor_type.shape.dim[1].dim_value == 1
    assert result.model.graph.output[:-1] == model.graph.output[:-1]
    assert_agrees(model, result)


def test_logits_that_the_graph_reads_keep_all_tokens():
    decoder = Decoder()
    decoder.build()
    decoder.g.output(decoder.g.Softmax("logits"))
    result = rewrite(decoder.g.model(), *LAST)
    assert "other nodes read 'logits'" in result.reason("last-token-logits")
    assert_agrees(decoder.g.model(), result)


def test_output_with_value_info_keeps_its_type():
    g = Graph()
    g.output(g.MatMul(g.input("x", [3, 8]), g.random(8, 8), out="y"), [3, 8])
    g.proto.value_info.extend(g.proto.output)
    result = rewrite(g.model(), "--dtype", "f16", "--keep-io-types")
    assert result.initializer(g.proto.initializer[0].name).data_type == onnx.TensorProto.FLOAT16
    assert_same_outputs(result, tolerance=4 * float(np.finfo(np.float16).eps))
