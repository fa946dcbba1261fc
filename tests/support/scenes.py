"""A small model to interrupt the writing of, and a way to tell whether it is whole."""

from pathlib import Path

import onnx

from support.cli import save
from support.graph import Graph
from support.tensors import move_out, place_of


def make_model(path, scale=1, external=True):
    """Its result has one weight copied and one transposed, in a data file of the same size."""
    g = Graph()
    x = g.MatMul(g.input("x", (2, 32)), g.random(32, 32, scale=scale))
    g.output(g.MatMul(x, g.Transpose(g.random(32, 32, scale=scale))))
    model = g.model()
    for tensor in model.graph.initializer if external else ():
        move_out(tensor, Path(), f"{path}.data")
    return save(model, path)


def whole(path):
    """The model with its weights, wherever they lie; None if there is no such file."""
    if not Path(path).exists():
        return None
    # onnx.load() would refuse the hard link that a killed run can leave.
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        if place := place_of(tensor):
            content = Path(place["location"]).read_bytes()
            tensor.raw_data = content[int(place["offset"]) :][: int(place["length"])]
            del tensor.external_data[:]
    return model.SerializeToString()
