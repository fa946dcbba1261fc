"""The KL divergence of a quantized decoder from its float export, on fixed text."""

from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from tokenizers import Tokenizer

Array = NDArray[Any]
WINDOW, WINDOWS_OF_EACH = 512, 2
LICENCES = Path("/usr/share/common-licenses")


def unwrapped(text: str) -> str:
    return " ".join(text.split())


def judging_texts() -> list[str]:
    """No setting of calibration was chosen on these."""
    gpl = (LICENCES / "GPL-3").read_text()
    return [unwrapped(topics["execmodel"] + topics["objects"]), unwrapped(gpl)]


def calibration_text() -> str:
    """For tools and models that cannot sample their own: other text of the same two kinds."""
    reference = "".join(topics[name] for name in ("sequence-types", "calls", "comparisons", "with"))
    return unwrapped(reference + (LICENCES / "Apache-2.0").read_text())


def judging_windows(export: Path) -> Array:
    encode = Tokenizer.from_file(str(export.with_name("tokenizer.json"))).encode
    ids = [encode(text).ids[: WINDOW * WINDOWS_OF_EACH] for text in judging_texts()]
    return np.array(ids).reshape(-1, WINDOW)


def open_session(model: Path, ops_library: Path | None = None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # Idle sessions must not spin on the cores that another needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if ops_library:
        options.register_custom_ops_library(str(ops_library))
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def predictions(session: ort.InferenceSession, windows: Array, head_size: int = 64) -> Array:
    """Log-probabilities. `head_size` is for a model that leaves that size of its cache open."""
    results = []
    for ids in windows:
        known = {
            "input_ids": ids[None],
            "attention_mask": np.ones((1, len(ids)), np.int64),
            "position_ids": np.arange(len(ids))[None],
        }
        feeds = {}
        for i in session.get_inputs():
            if i.name in known:
                feeds[i.name] = known[i.name]
            else:
                size = i.shape[3] if isinstance(i.shape[3], int) else head_size
                feeds[i.name] = np.zeros((1, i.shape[1], 0, size), np.float32)
        results.append(log_softmax(session.run(["logits"], feeds)[0][0]))
    return np.concatenate(results)


def kl_divergence(expected: Array, actual: Array) -> float:
    return float((np.exp(expected) * (expected - actual)).sum(-1).mean())


def megabytes(*models: Path) -> float:
    return sum(f.stat().st_size for m in models for f in m.parent.glob(f"{m.name}*")) / 1e6
