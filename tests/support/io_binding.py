"""A decoder on ONNX Runtime whose inputs and outputs are bound to PyTorch's memory.

PyTorch only holds the buffers: unlike numpy, it has bf16 and fp8, on either device.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from numpy.typing import NDArray
from onnx import TensorProto

from support.cli import LIBRARY

Array = NDArray[Any]
TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(bfloat16)": torch.bfloat16,
    "tensor(float8e4m3fn)": torch.float8_e4m3fn,
    "tensor(int64)": torch.int64,
}
CODES = {dtype: TensorProto.DataType.Value(name[7:-1].upper()) for name, dtype in TYPES.items()}
PAST, PRESENT = "past_key_values", "present"
NO_CAPTURE = -1


class Call:
    """One set of buffers, which can be refilled and run again."""

    def __init__(self, decoder: "Decoder", ids: Array, mask_width: int, graph_id: int) -> None:
        batch, new = ids.shape
        self.decoder = decoder
        self.feeds = {
            "input_ids": decoder.zeros("input_ids", batch, new),
            "attention_mask": decoder.zeros("attention_mask", batch, mask_width),
        }
        if "position_ids" in decoder.values:
            self.feeds["position_ids"] = decoder.zeros("position_ids", batch, new)
        _, tokens, vocabulary = decoder.values["logits"].shape
        self.logits = decoder.zeros("logits", batch, 1 if tokens == 1 else new, vocabulary)
        self.past = decoder.cache
        self.present = self.past if decoder.slots else decoder.new_cache(batch, mask_width)

        self.options = ort.RunOptions()
        self.options.add_run_config_entry("gpu_graph_id", str(graph_id))
        self.binding = decoder.session.io_binding()
        for name, tensor in (self.feeds | self.past).items():
            self.binding.bind_input(name, *self.place(tensor))
        for name, tensor in (self.present | {"logits": self.logits}).items():
            self.binding.bind_output(name.replace(PAST, PRESENT), *self.place(tensor))

    def place(self, tensor: Any) -> tuple[str, int, int, list[int], int]:
        # An empty tensor has no address, and the runtime wants one.
        address = tensor.data_ptr() or self.logits.data_ptr()
        return self.decoder.device, 0, CODES[tensor.dtype], list(tensor.shape), address

    def fill(self, ids: Array, mask: Array) -> None:
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        spare = self.feeds["attention_mask"].shape[1] - mask.shape[1]
        known = {
            "input_ids": ids,
            "attention_mask": np.pad(mask, ((0, 0), (0, spare))),
            "position_ids": positions,
        }
        for name, tensor in self.feeds.items():
            tensor.copy_(torch.tensor(known[name]))
        if self.decoder.device == "cuda":
            torch.cuda.synchronize()

    def run(self) -> None:
        """Returns when the device has finished."""
        self.decoder.session.run_with_iobinding(self.binding, self.options)


class Decoder:
    """With `capture`, steps of one token replay a CUDA graph. The runtime's optimizer is on."""

    def __init__(
        self, path: Path, device: str, capture: bool = False, entries: dict[str, str] | None = None
    ) -> None:
        options = ort.SessionOptions()
        for key, value in (entries or {}).items():
            options.add_session_config_entry(key, value)
        options.log_severity_level = 3
        options.intra_op_num_threads = 2
        # An idle session would otherwise take the processors from the one that is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.register_custom_ops_library(str(LIBRARY))
        provider = f"{device.upper()}ExecutionProvider"
        settings = {"enable_cuda_graph": "1"} if capture else {}
        self.session = ort.InferenceSession(
            path, options, providers=[(provider, settings)], enable_fallback=False
        )
        if self.session.get_providers()[0] != provider:
            raise RuntimeError(f"{provider} did not load")
        self.device, self.capture, self.graphs = device, capture, 0
        self.values = {v.name: v for v in self.session.get_inputs() + self.session.get_outputs()}
        length = self.values[f"{PAST}.0.key"].shape[2]
        self.slots = length if isinstance(length, int) else 0
        self.reset(1)

    def zeros(self, name: str, *shape: int) -> Any:
        return torch.zeros(shape, dtype=TYPES[self.values[name].type], device=self.device)

    def new_cache(self, batch: int, length: int) -> dict[str, Any]:
        return {
            name: self.zeros(name, batch, value.shape[1], length, value.shape[3])
            for name, value in self.values.items()
            if name.startswith(PAST)
        }

    def reset(self, batch: int) -> None:
        self.cache = self.new_cache(batch, self.slots)
        self.mask: Array = np.zeros((batch, 0), np.int64)
        self.replay: Call | None = None

    def prepare(self, ids: Array, real: Array) -> Call:
        """Appends `ids` to the context; `real` is 0 for padding."""
        self.mask = np.hstack([self.mask, real])
        if self.capture and ids.shape[1] == 1:
            if not self.replay:
                self.graphs += 1
                self.replay = Call(self, ids, self.slots, self.graphs)
            call = self.replay
        else:
            call = Call(self, ids, self.mask.shape[1], NO_CAPTURE)
        call.fill(ids, self.mask)
        self.cache = call.present
        return call

    def step(self, ids: Array, real: Array) -> Array:
        call = self.prepare(ids, real)
        call.run()
        return np.asarray(call.logits.float().cpu().numpy()).copy()


def bind_matmul(session: ort.InferenceSession, x: Any, y: Any) -> Callable[[], None]:
    """For the models of matmul_models.py. Each number of rows gets a graph of its own."""
    binding, options = session.io_binding(), ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(len(x)))
    binding.bind_input("x", "cuda", 0, CODES[x.dtype], list(x.shape), x.data_ptr())
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda", 0, CODES[y.dtype], list(y.shape), y.data_ptr())

    def run() -> None:
        session.run_with_iobinding(binding, options)

    torch.cuda.synchronize()
    return run
