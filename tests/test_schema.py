"""The committed schema is the one that the onnx package describes."""

import generate_schema
from support.cli import ROOT


def test_schema_is_reproduced():
    assert (ROOT / "proto/onnx.proto").read_text() == generate_schema.schema() + "\n"
