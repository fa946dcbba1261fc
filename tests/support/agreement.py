"""Holds every output of a rewritten decoder against the original's, over whole conversations.

The tolerance is derived as in tools/sweep_exports.py: a margin, times the rounding error of the
narrowest type on the way, times the model's own gain on a little noise.
"""

from collections.abc import Iterator

import numpy as np
import onnx
import onnxruntime as ort
from compare_decoders import DTYPES, PAST, PRESENT, Scenario
from exports import open_session, shape_of
from sweep_exports import F16_ROUNDING, F32_ROUNDING, MARGIN, NOISE, row_errors, with_noise

# No fixed size of a decoder is 11, 12 or 13, so a padded call's token axes show by their length.
SCENARIOS = {
    "chunked": Scenario(("1" * 5,), (6, 1)),
    "batch": Scenario(("1" * 3, "1" * 3), (1,)),
    "left-padded": Scenario(("0" * 4 + "1" * 7, "1" * 11), (1, 1)),
    "right-padded": Scenario(("1" * 7 + "0" * 4, "1" * 11), ()),
}
# Half way to the mildest stand-in for infinity. How far below it a score lies depends on its type.
MASKED = -5000

Call = tuple[np.ndarray, dict[str, np.ndarray]]


def converse(session: ort.InferenceSession, scenario: Scenario) -> list[Call]:
    """For each call, which tokens so far are real, and the outputs other than the cache."""
    rng, inputs = np.random.default_rng(0), {value.name: value for value in session.get_inputs()}
    names = [value.name for value in session.get_outputs()]
    prompt = np.array([[int(c) for c in row] for row in scenario.prompt_mask])
    batch, mask, calls = len(prompt), prompt[:, :0], []
    cache = {n: np.zeros(shape_of(v, batch, 0)) for n, v in inputs.items() if n.startswith(PAST)}
    for step in (prompt, *(np.ones((batch, n), int) for n in scenario.later_steps)):
        mask = np.hstack([mask, step])
        known = cache | {
            "input_ids": rng.integers(3, 64, step.shape),
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -step.shape[1] :],
            "flag": np.array(len(calls) % 2),
        }
        feed = {name: known[name].astype(DTYPES[value.type]) for name, value in inputs.items()}
        outputs = dict(zip(names, session.run(names, feed), strict=True))
        cache = {name: outputs.pop(name.replace(PAST, PRESENT)) for name in cache}
        calls.append((mask == 1, outputs))
    return calls


def logits_error(actual: np.ndarray, expected: np.ndarray, real: np.ndarray) -> float:
    """That of the worst real token; of each row's last one, if the model gives no others."""
    real = real[:, -expected.shape[1] :]
    if actual.shape[1] == 1:
        last = real.cumsum(1).argmax(1)
        actual, expected = actual[:, 0], expected[np.arange(len(real)), last]
    else:
        actual, expected = actual[real], expected[real]
    return float(row_errors(actual.astype(float), expected.astype(float)).max())


def of_real_tokens(shape: tuple[int, ...], real: np.ndarray) -> np.ndarray:
    """Which elements belong to no padding, on any axis."""
    is_meant = np.ones(shape, bool)
    for axis in range(1, len(shape)):
        if (shape[0], shape[axis]) == real.shape:
            is_meant &= np.expand_dims(real, [i for i in range(1, len(shape)) if i != axis])
    return is_meant


def inner_error(actual: np.ndarray, expected: np.ndarray, real: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    is_meant = of_real_tokens(expected.shape, real)
    actual, expected = actual[is_meant], expected[is_meant]
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else np.inf
    actual, expected = (np.maximum(array.astype(float), MASKED) for array in (actual, expected))
    size = np.linalg.norm(expected[expected > MASKED]) or 1
    return float(np.nan_to_num(np.linalg.norm(actual - expected) / size, nan=np.inf))


class Reference:
    """What a decoder computes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        content = model.SerializeToString()
        session = open_session(content)
        self.calls = {name: converse(session, s) for name, s in SCENARIOS.items()}
        is_half = any(value.type == "tensor(float16)" for value in session.get_inputs())
        self.rounding = F16_ROUNDING if is_half else F32_ROUNDING
        noise = max(NOISE, self.rounding)
        noisy = open_session(with_noise(content, noise))
        self.gain = max(1, *(error / noise for *_, error in self.errors(noisy, list(SCENARIOS))))

    def errors(
        self, session: ort.InferenceSession, scenarios: list[str]
    ) -> Iterator[tuple[str, str, float]]:
        for scenario in scenarios:
            calls = converse(session, SCENARIOS[scenario])
            for (real, outputs), (_, before) in zip(calls, self.calls[scenario], strict=True):
                for name, array in outputs.items():
                    error_of = logits_error if name == "logits" else inner_error
                    yield scenario, name, error_of(array, before[name], real)

    def assert_agrees(
        self, session: ort.InferenceSession, scenarios: list[str], rounding: float
    ) -> None:
        tolerance = MARGIN * self.gain * max(rounding, self.rounding)
        wrong = [found for found in self.errors(session, scenarios) if found[-1] > tolerance]
        assert not wrong, f"{tolerance:.1e} is allowed: {wrong}"
