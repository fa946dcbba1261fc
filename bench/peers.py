"""Runs another rewriter with its defaults: peers.py PEER IN.onnx OUT.onnx"""

import sys
from collections.abc import Callable


def onnxslim(source: str, result: str) -> None:
    from onnxslim import slim

    slim(source, result)


def onnxscript(source: str, result: str) -> None:
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    model, _ = optimize_for_ort(onnx_ir.load(source))
    onnx_ir.save(model, result)


def ort_offline(source: str, result: str) -> None:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.optimized_model_filepath = result
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def ort_transformers(source: str, result: str) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    # It has no Llama type; Optimum, too, hands Llama over as GPT-2. The sizes are SmolLM2's.
    model = optimize_model(source, model_type="gpt2", num_heads=9, hidden_size=576, opt_level=0)
    model.save_model_to_file(result)


PEERS: dict[str, Callable[[str, str], None]] = {
    "onnxslim": onnxslim,
    "onnxscript": onnxscript,
    "ort-offline": ort_offline,
    "ort-transformers": ort_transformers,
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
