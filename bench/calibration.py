"""What `--calibrate` gains over plain int4 on a model, and what it costs.

Each EXPORT is a folder from Optimum: a decoder, or an encoder-decoder exported without a cache.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from divergence import (
    Array,
    calibration_text,
    judging_texts,
    judging_windows,
    kl_divergence,
    log_softmax,
    megabytes,
    open_session,
    predictions,
)
from measure import ROOT, Cost, cost_of, print_table
from tokenizers import Tokenizer

RUNTIME = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
CALIBRATE = ["--calibrate", "--ort-lib", str(RUNTIME)]
TASKS = ["Summarize: ", "Translate to German: ", "Write a question about this: "]
PASSAGE, LONGEST_ANSWER = 300, 48  # in characters, and in tokens
Result = tuple[float, float, list[Cost]]  # megabytes, KL divergence, and each command's cost


def quantize(rewrite: Path, model: Path, result: Path, options: list[str]) -> Cost:
    return cost_of([rewrite, "-q", model, "-o", result, "--quantize", "int4", *options])


def measure_decoder(rewrite: Path, export: Path, folder: Path) -> Iterator[Result]:
    model, result = export / "model.onnx", folder / "result.onnx"
    windows = judging_windows(model)
    expected = predictions(open_session(model), windows)
    for options in [], CALIBRATE:
        cost = quantize(rewrite, model, result, options)
        actual = predictions(open_session(result), windows)
        yield megabytes(result), kl_divergence(expected, actual), [cost]


def decoder_call(encoder: onnxruntime.InferenceSession, prompt: Array) -> dict[str, Array]:
    mask = np.ones_like(prompt)
    (states,) = encoder.run(None, {"input_ids": prompt, "attention_mask": mask})
    return {"encoder_hidden_states": states, "encoder_attention_mask": mask}


def exchanges(export: Path, text: str, count: int) -> Iterator[tuple[Array, Array]]:
    """Prompts about passages of the text, each with an answer that the float model sampled."""
    config = json.loads((export / "config.json").read_text())
    encode = Tokenizer.from_file(str(export / "tokenizer.json")).encode
    encoder, decoder = (open_session(export / f"{p}_model.onnx") for p in ("encoder", "decoder"))
    random = np.random.default_rng(0)
    for i in range(count):
        prompt = np.array([encode(TASKS[i % len(TASKS)] + text[i * PASSAGE :][:PASSAGE]).ids])
        call, answer = decoder_call(encoder, prompt), [config["decoder_start_token_id"]]
        while len(answer) < LONGEST_ANSWER and answer[-1] != config["eos_token_id"]:
            logits = decoder.run(["logits"], call | {"input_ids": np.array([answer])})[0][0, -1]
            answer.append(int((logits + random.gumbel(size=len(logits))).argmax()))
        yield prompt, np.array([answer])


def decoder_inputs(encoder: Path, pairs: list[tuple[Array, Array]]) -> Iterator[dict[str, Array]]:
    session = open_session(encoder)
    return (decoder_call(session, prompt) | {"input_ids": answer} for prompt, answer in pairs)


def answer_predictions(encoder: Path, decoder: Path, pairs: list[tuple[Array, Array]]) -> Array:
    session = open_session(decoder)
    calls = decoder_inputs(encoder, pairs)
    return np.concatenate([log_softmax(session.run(["logits"], call)[0][0]) for call in calls])


def measure_encoder_decoder(rewrite: Path, export: Path, folder: Path) -> Iterator[Result]:
    encoder, decoder = export / "encoder_model.onnx", export / "decoder_model.onnx"
    results = folder / "encoder.onnx", folder / "decoder.onnx"
    examples = list(exchanges(export, calibration_text(), 64))
    (folder / "ids.json").write_text(json.dumps([prompt[0].tolist() for prompt, _ in examples]))
    for i, call in enumerate(decoder_inputs(encoder, examples)):
        (folder / f"calls/test_data_set_{i}").mkdir(parents=True)
        for name, value in call.items():
            np.save(folder / f"calls/test_data_set_{i}/{name}.npy", value)
    data = ["--tokens", str(folder / "ids.json")], ["--inputs", str(folder / "calls")]

    judged = [pair for text in judging_texts() for pair in exchanges(export, text, 24)]
    expected = answer_predictions(encoder, decoder, judged)
    for is_calibrated in False, True:
        costs = [
            quantize(rewrite, model, result, CALIBRATE + given if is_calibrated else [])
            for model, result, given in zip((encoder, decoder), results, data, strict=True)
        ]
        actual = answer_predictions(*results, judged)
        yield megabytes(*results), kl_divergence(expected, actual), costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, nargs="+", metavar="EXPORT")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    rows = []
    for export in args.exports:
        measure = measure_decoder if (export / "model.onnx").exists() else measure_encoder_decoder
        with tempfile.TemporaryDirectory() as folder:
            (_, plain, _), (size, calibrated, costs) = measure(args.rewrite, export, Path(folder))
        seconds, peak = sum(c.seconds for c in costs), max(c.peak_mib for c in costs)
        figures = f"{size:.1f} MB|{plain:.3f}|{calibrated:.3f}|{seconds:.0f} s|{peak:.0f} MiB"
        rows.append([export.name, *figures.split("|")])
    print_table(["Model", "Size", "KL, plain", "KL, calibrated", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
