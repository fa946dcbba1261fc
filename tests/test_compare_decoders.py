"""The judge itself must tell right from wrong."""

from compare_decoders import main
from support.cli import save
from support.decoder import Decoder


def test_notices_a_fault_that_only_padding_shows(capsys):
    save(Decoder().build(), "a.onnx")
    save(Decoder(hides_padding=False).build(), "b.onnx")
    assert main(["a.onnx", "b.onnx"]) == 1
    verdicts = dict(line.split()[:2] for line in capsys.readouterr().out.splitlines())
    assert all((verdict == "differs:") == ("padded" in name) for name, verdict in verdicts.items())


def test_symbolic_head_size_can_be_given(capsys):
    model = Decoder().build()
    for value in (*model.graph.input[3:], *model.graph.output[:-1]):
        value.type.tensor_type.shape.dim[3].dim_param = "head_size"
    save(model)
    assert main(["model.onnx", "model.onnx", "--size", "head_size=16"]) == 0
    assert capsys.readouterr().out.count("same") == 6
