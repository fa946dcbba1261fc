"""Weights come out bit for bit, in every type, stored form and size."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.cli import TRANSPOSED, refuse, rewrite, run, save
from support.faults import calls_of
from support.graph import Graph
from support.tensors import assert_holds, move_out, noise, save_external, stored_bytes

BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}
BITS |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
TYPES = [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")]  # noqa: SIM118
FORMS = ["raw", "typed", "external"]


def sample(name, shape, form):
    """A tensor in one stored form, and an array of its elements."""
    kind = getattr(TensorProto, name)
    dtype, count = helper.tensor_dtype_to_np_dtype(kind), int(np.prod(shape))
    content = noise((-(-count * BITS.get(name, 8 * dtype.itemsize) // 8),), np.uint8)
    field = helper.tensor_dtype_to_field(kind)
    if field in ("float_data", "double_data"):
        entries = content.view(np.float32 if field == "float_data" else np.float64)
        entries[np.isnan(entries)] = -0.0  # Python would not keep a NaN's payload.
    else:
        content &= 1 if name == "BOOL" else 255
        is_signed = name.startswith("INT") and name not in BITS
        entries = content.view(f"{'i' if is_signed else 'u'}{dtype.itemsize}")
    if name in BITS and count * BITS[name] % 8:
        content[-1] &= (1 << count * BITS[name] % 8) - 1
    tensor = TensorProto(name="w", data_type=kind, dims=shape, raw_data=content.tobytes())
    array = numpy_helper.to_array(tensor)
    if BITS.get(name) == 6:  # These are packed only in raw data.
        entries = array.view(np.uint8).ravel()
    if form == "typed":
        tensor.ClearField("raw_data")
        getattr(tensor, field).extend(entries.tolist())
    elif form == "external":
        move_out(tensor, Path(), "weights", gap=3)
    return tensor, array


def sink(g, *values):
    """Keeps values alive with an operator that no pass knows."""
    g.output(g.Sink(*values, domain="org.example"))
    return g.model()


def sunk(result):
    return [result.initializer(name) for name in result.nodes("Sink")[0].input]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TYPES)
def test_every_element_type_is_carried(name, form):
    g, arrays = Graph(24), []
    for i, shape in enumerate([(), (0, 3), (3, 5), (131, 257)]):
        tensor, array = sample(name, shape, form if all(shape) or form == "typed" else "raw")
        tensor.name = f"w{i}"
        g.proto.initializer.append(tensor)
        arrays.append(array)
    result = rewrite(sink(g, "w0", "w1", "w2", "w3"))
    for tensor, array in zip(sunk(result), arrays, strict=True):
        assert (tensor.data_type, tuple(tensor.dims)) == (getattr(TensorProto, name), array.shape)
        assert stored_bytes(tensor) == numpy_helper.from_array(array).raw_data


@pytest.mark.parametrize("count", [3, 4099])
def test_six_bit_floats_with_an_element_too_many_are_refused(count):
    """The extra element would fit in the last byte of raw data."""
    g = Graph()
    g.proto.initializer.add(
        name="w", data_type=TensorProto.FLOAT6E2M3, dims=[count], int32_data=[1] * (count + 1)
    )
    assert f"needs {count} elements, but it holds {count + 1}" in refuse(save(sink(g, "w")))


@pytest.mark.parametrize("count", [5, 5000])
@pytest.mark.parametrize(
    "field", ["raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data"]
)
def test_element_type_of_the_future_is_carried_in_its_field(field, count):
    def model_with(first):
        g, entries = Graph(), [first, *(i % 251 for i in range(count))]
        content = {field: bytes(entries) if field == "raw_data" else entries}
        g.proto.initializer.add(name="w", data_type=99, dims=[7, count], **content)
        return sink(g, "w")

    result = rewrite(model_with(1))
    assert result.model.graph.initializer == model_with(1).graph.initializer
    run("diff", result.source, result.path)
    run("diff", result.source, save(model_with(2), "other.onnx"), status=1)


def test_strings_are_carried():
    g = Graph()
    texts = [b"", b"a\0b", "naïve".encode() * 2000]
    g.proto.initializer.add(name="w", data_type=TensorProto.STRING, dims=[3], string_data=texts)
    g.proto.initializer.add(
        name="v", data_type=TensorProto.STRING, dims=[3], string_data=texts[::-1]
    )
    assert [t.string_data for t in sunk(rewrite(sink(g, "w", "v")))] == [texts, texts[::-1]]


@pytest.mark.parametrize(
    "name", ["FLOAT", "DOUBLE", "FLOAT16", "INT8", "INT64", "UINT32", "COMPLEX128"]
)
def test_large_typed_field_is_transposed(name):
    g = Graph()
    tensor, array = sample(name, (701, 1003), "typed")
    g.proto.initializer.append(tensor)
    assert_holds(*sunk(rewrite(sink(g, g.Transpose("w")))), array.T)


def test_packed_elements_are_not_transposed_as_bytes():
    g = Graph(21)
    tensor, array = sample("INT4", (33, 65), "raw")
    g.proto.initializer.append(tensor)
    result = rewrite(sink(g, g.Transpose("w")))
    expected = array if result.ops["Transpose"] else array.T
    assert (
        stored_bytes(*result.model.graph.initializer) == numpy_helper.from_array(expected).raw_data
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_moving_floats_keeps_nan_payloads(dtype):
    g, array = Graph(), noise((64, 64), dtype)
    assert np.isnan(array).any()
    assert_holds(*sunk(rewrite(sink(g, g.Transpose(array)))), array.T)


SIZES = [np.uint8, np.uint16, np.uint32, np.int64]


@pytest.mark.parametrize("dtype", SIZES)
def test_small_matrices_with_every_ragged_edge(dtype):
    g, edges = Graph(), (1, 2, 7, 8, 15, 16, 17, 33, 63, 130)
    arrays = [noise((rows, columns), dtype, rows) for rows in edges for columns in edges]
    result = rewrite(sink(g, *(g.Transpose(array) for array in arrays)))
    for tensor, array in zip(sunk(result), arrays, strict=True):
        assert_holds(tensor, array.T)


@pytest.mark.parametrize("dtype", SIZES)
def test_every_permutation_of_four_axes(dtype):
    g, orders = Graph(), list(permutations(range(4)))
    arrays = [noise((5, 19, 3, 35), dtype, seed) for seed in range(len(orders))]
    transposed = [
        g.Transpose(array, perm=order) for array, order in zip(arrays, orders, strict=True)
    ]
    for tensor, array, order in zip(
        sunk(rewrite(sink(g, *transposed))), arrays, orders, strict=True
    ):
        assert_holds(tensor, array.transpose(order))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_transposes_and_concatenations_compose(axis):
    g = Graph()
    a, b, c = (noise((17, 17, 17), np.uint16, seed) for seed in range(3))
    joined = g.Concat(g.Transpose(a, perm=[2, 0, 1]), b, g.Transpose(c), axis=axis)
    expected = np.concatenate([a.transpose(2, 0, 1), b, c.T], axis).transpose(1, 2, 0)
    assert_holds(*sunk(rewrite(sink(g, g.Transpose(joined, perm=[1, 2, 0])))), expected)


# Each is a little above the largest tile, of 32 MiB.
@pytest.mark.usefixtures("large_files")
@pytest.mark.parametrize(
    ("shape", "dtype", "order", "threads"),
    [
        ((5903, 6007), np.uint8, (1, 0), 1),
        ((4099, 4357), np.float16, (1, 0), 2),
        ((3001, 2999), np.float32, (1, 0), 7),
        ((2053, 2203), np.int64, (1, 0), 3),
        ((3, 9_000_001), np.float32, (1, 0), 2),
        ((9_000_001, 2), np.float32, (1, 0), 2),
        ((67, 521, 523), np.float16, (2, 0, 1), 2),
        ((67, 521, 523), np.float16, (1, 0, 2), 3),
        ((2, 3001, 3003), np.float32, (0, 2, 1), 2),
    ],
    ids=str,
)
@pytest.mark.sampled(one_in=2)
def test_weight_larger_than_a_tile(shape, dtype, order, threads):
    g, array = Graph(), noise(shape, dtype)
    source = save_external(sink(g, g.Transpose(array, perm=order)), gap=1)
    assert_holds(*sunk(rewrite(source, "--threads", threads)), array.transpose(order))


def test_columns_of_a_narrow_matrix_are_not_read_element_by_element():
    g, array = Graph(), noise((300_001, 3), np.float32)
    g.output(
        g.TopK(g.MatMul(g.cast(g.input("x", [1, len(array)], np.float16)), array), [1], out=2)[0]
    )
    calls = calls_of([save(g.model()), "--quiet", "--features", "bf16x3-router"])
    assert 0 < sum(call.name == "pread64" for call in calls) < array.size / 10


@pytest.mark.usefixtures("large_files")
@pytest.mark.parametrize("store", [save, save_external])
def test_large_concatenation_is_transposed(store):
    g = Graph(dtype=np.float16)
    parts = [noise((2051, columns), np.float16, columns) for columns in (6007, 1031, 1501)]
    g.output(g.MatMul(g.input("x", (1, 2051)), g.Concat(*parts, axis=1)))
    result = rewrite(store(g.model()), *TRANSPOSED)
    joined = np.hstack(parts)
    assert_holds(*result.model.graph.initializer, joined.T if result.ops["FusedMatMul"] else joined)
