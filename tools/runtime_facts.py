"""Print, as JSON, what the installed ONNX Runtime says of its operators, kernels and formats."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state as registry

PROVIDERS = {"CPUExecutionProvider": "cpu", "CUDAExecutionProvider": "cuda"}
UNBOUNDED = 2**31 - 1


@dataclass
class Schema:
    domain: str
    name: str
    opset: int
    is_removed: bool
    inputs: list[list[str]]  # name, type variable, arity
    outputs: list[list[str]]
    attributes: list[list[Any]]  # name, kind, whether it is required, default
    variables: dict[str, list[str]]


@dataclass
class Kernel:
    provider: str
    domain: str
    name: str
    first_opset: int
    last_opset: int
    constraints: dict[str, list[str]]


def parameters(formal: list[Any], type_key: str, homogeneous_key: str) -> list[list[str]]:
    def arity(each: Any) -> str:
        is_mixed = each.option.name == "Variadic" and not getattr(each, homogeneous_key)
        return "MIXED" if is_mixed else str(each.option.name).upper()

    return [[each.name, getattr(each, type_key), arity(each)] for each in formal]


def attribute(formal: Any, default: onnx.AttributeProto) -> list[Any]:
    scalars = {default.INT: default.i, default.FLOAT: default.f, default.STRING: default.s.decode()}
    return [formal.name, formal.type.name, formal.required, scalars.get(default.type)]


def describe(schema: Any) -> Schema:
    """Takes a schema of either package. They differ in how they name a few members."""
    if isinstance(schema, onnx.defs.OpSchema):
        keys = ("type_str", "is_homogeneous")
        defaults = {name: each.default_value for name, each in schema.attributes.items()}
    else:
        keys = ("typeStr", "isHomogeneous")
        parse = onnx.AttributeProto.FromString
        defaults = {name: parse(each._default_value) for name, each in schema.attributes.items()}
    return Schema(
        schema.domain,
        schema.name,
        schema.since_version,
        schema.deprecated,
        parameters(schema.inputs, *keys),
        parameters(schema.outputs, *keys),
        [attribute(schema.attributes[name], defaults[name]) for name in sorted(defaults)],
        {each.type_param_str: sorted(each.allowed_type_strs) for each in schema.type_constraints},
    )


def kernels() -> list[Kernel]:
    found = []
    for each in registry.get_all_opkernel_def():
        first, last = each.version_range
        # The runtime matches an open range with its first version only.
        opsets = (first, first if last == UNBOUNDED else last)
        if each.provider in PROVIDERS:
            provider = PROVIDERS[each.provider]
            found.append(
                Kernel(provider, each.domain, each.op_name, *opsets, each.type_constraints)
            )
    return found


def loads(opset: int, ir_version: int) -> bool:
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(header + "g (float[1] x) => (float[1] y) { y = Abs (x) }")
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except registry.Fail:
        return False
    return True


def facts() -> dict[str, Any]:
    return {
        "version": onnxruntime.__version__,
        "newest_opset": max(opset for opset in range(21, 40) if loads(opset, 10)),
        "newest_ir_version": max(version for version in range(10, 20) if loads(21, version)),
        "schemas": [asdict(describe(each)) for each in registry.get_all_operator_schema()],
        "kernels": [asdict(each) for each in kernels()],
    }


if __name__ == "__main__":
    print(json.dumps(facts()))
