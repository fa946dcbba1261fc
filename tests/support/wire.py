"""Protobuf's wire format, for files that its Python library would not write."""

import onnx


def field(number: int, content: bytes, still_to_come: int = 0) -> bytes:
    """A length-delimited field, numbered below 16, whose last bytes may be written later."""
    size, prefix = len(content) + still_to_come, [number << 3 | 2]
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + content


def up_to_the_bytes(model: onnx.ModelProto, weight: onnx.TensorProto, size: int) -> bytes:
    """A model's file with one more inline weight, but for that weight's bytes, which come last."""
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    initializer = field(5, weight.SerializeToString() + field(9, b"", size), size)
    return model.SerializeToString() + field(7, graph + initializer, size)
