"""Sessions of ONNX Runtime that take turns to be timed, with their inputs on the device."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
}


def open_session(path: Path, device: str, threads: int = 2) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    # Idle sessions must not spin on the cores that the one being timed needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    provider = f"{device.upper()}ExecutionProvider"
    session = ort.InferenceSession(path, options, providers=[provider])
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not load")
    return session


def feeds_for(session: ort.InferenceSession, known: Feeds) -> Feeds:
    """Those that the session takes, in its types."""
    return {v.name: known[v.name].astype(TYPES[v.type]) for v in session.get_inputs()}


def bind(session: ort.InferenceSession, device: str, known: Feeds) -> Callable[[], None]:
    binding = session.io_binding()
    placed = {
        name: ort.OrtValue.ortvalue_from_numpy(array, "cpu" if array.dtype == bool else device)
        for name, array in feeds_for(session, known).items()
    }
    for name, value in placed.items():
        binding.bind_ortvalue_input(name, value)

    def call(_kept_alive: object = placed) -> None:
        for value in session.get_outputs():
            binding.bind_output(value.name, device)
        session.run_with_iobinding(binding)

    return call
