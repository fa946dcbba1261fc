"""Tensors in each of their stored forms, and a reader of their bytes that is not the tool's."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from support.cli import save


def noise(shape: tuple[int, ...], dtype: type, seed: int = 0) -> np.ndarray:
    """Random bits: for floats that includes NaNs of every payload."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    words = np.random.default_rng(seed).bit_generator.random_raw(size // 8 + 1)
    return words.view(np.uint8)[:size].view(dtype).reshape(shape)


def place_of(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def point_at(tensor: TensorProto, **place: object) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def move_out(tensor: TensorProto, folder: Path, location: str, gap: int = 0) -> None:
    """Appends the tensor to a data file, after a hole of `gap` bytes."""
    path, content = folder / location, tensor.raw_data
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as file:
        offset = file.seek(gap, 2)
        file.write(content)
    point_at(tensor, location=location, offset=offset, length=len(content))


def save_external(model: onnx.ModelProto, path: str = "model.onnx", gap: int = 0) -> Path:
    """Puts the main graph's tensors of 1 KiB or more in PATH.data."""
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= 1024:
            move_out(tensor, Path(path).parent, f"{Path(path).name}.data", gap)
    return save(model, path)


def stored_bytes(tensor: TensorProto, folder: Path = Path()) -> bytes:
    """The tensor's content as raw_data would hold it."""
    if tensor.data_location == TensorProto.EXTERNAL:
        place = place_of(tensor)
        with (folder / place["location"]).open("rb") as file:
            file.seek(int(place["offset"]))
            return file.read(int(place["length"]))
    if tensor.HasField("raw_data"):
        return tensor.raw_data
    return numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data


def assert_holds(tensor: TensorProto, expected: np.ndarray) -> None:
    assert tensor.data_type == onnx.helper.np_dtype_to_tensor_dtype(expected.dtype)
    assert tuple(tensor.dims) == expected.shape
    is_identical = stored_bytes(tensor) == expected.tobytes()  # Too large for pytest to print.
    assert is_identical
