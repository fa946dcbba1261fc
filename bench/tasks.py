"""Whether trained encoders and encoder-decoders still do their task: Whisper's words, T5's
translations and MiniLM's embeddings, each against the export's.

FOLDER is as for encoders.py. Optimum drives the models, so this runs in its environment. espeak-ng
and sox speak the sentences.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from measure import ROOT, print_table
from optimum.onnxruntime import (
    ORTModelForFeatureExtraction,
    ORTModelForSeq2SeqLM,
    ORTModelForSpeechSeq2Seq,
)
from transformers import AutoProcessor, AutoTokenizer

SENTENCES = [
    "The train leaves at nine.",
    "My sister bought a red bicycle last summer, and she rides it to work every day.",
    "Please close the window before it starts to rain.",
    "We did not know that the museum was closed on Mondays.",
    "How much does a cup of coffee cost?",
    "The children played in the garden until it was dark, and then they were very hungry.",
    "A good map is more useful than a fast car.",
    "He wrote three letters to the bank, but nobody answered.",
]
VARIANTS = {
    "f32": [],
    "f16": ["--dtype", "f16", "--keep-io-types"],
    "int8": ["--quantize", "int8"],
}
MODELS = ("model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx")
SAMPLE_RATE = 16000


def speak(sentence: str) -> Any:
    wave = subprocess.check_output(["espeak-ng", "--stdout", "-s", "140", sentence])
    resample = ["sox", "-V1", "-t", "wav", "-", "-t", "f32", "-r", str(SAMPLE_RATE), "-"]
    return np.frombuffer(subprocess.check_output(resample, input=wave), np.float32)


def transcribe(folder: Path) -> list[str]:
    processor = AutoProcessor.from_pretrained(folder)
    sounds = [speak(sentence) for sentence in SENTENCES]
    inputs = processor(sounds, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    tokens = ORTModelForSpeechSeq2Seq.from_pretrained(folder).generate(**inputs, language="en")
    return list(processor.batch_decode(tokens, skip_special_tokens=True))


def translate(folder: Path) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [f"translate English to German: {sentence}" for sentence in SENTENCES]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    tokens = ORTModelForSeq2SeqLM.from_pretrained(folder).generate(**inputs, max_new_tokens=64)
    return list(tokenizer.batch_decode(tokens, skip_special_tokens=True))


def embed(folder: Path) -> Any:
    inputs = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="np")
    states = ORTModelForFeatureExtraction.from_pretrained(folder)(**inputs).last_hidden_state
    sums = np.einsum("btc,bt->bc", states, inputs["attention_mask"])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def count_same(actual: list[str], expected: list[str]) -> str:
    return f"{sum(a == b for a, b in zip(actual, expected, strict=True))} of {len(expected)}"


def cosine_distance(actual: Any, expected: Any) -> str:
    return f"{np.square(actual - expected).sum(axis=1).max() / 2:.0e}"


TASKS: dict[str, tuple[str, Callable[[Path], Any], Callable[[Any, Any], str]]] = {
    "whisper": ("whisper-tiny: the same transcripts", transcribe, count_same),
    "t5": ("t5-small: the same translations", translate, count_same),
    "minilm": ("MiniLM: the largest cosine distance", embed, cosine_distance),
}


def measure(args: argparse.Namespace, family: str) -> list[str]:
    title, perform, compare = TASKS[family]
    source, row = args.folder / family, [title]
    expected = perform(source)
    target = ["--ort-version", ort.__version__.rpartition(".")[0]]
    for options in VARIANTS.values():
        with tempfile.TemporaryDirectory() as folder:
            for path in source.iterdir():
                if path.name in MODELS:
                    command = [args.rewrite, "-q", path, "-o", Path(folder, path.name)]
                    subprocess.run([*command, *target, *options], check=True)
                elif path.suffix != ".onnx":
                    shutil.copy(path, folder)
            row.append(compare(perform(Path(folder)), expected))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    rows = [measure(args, family) for family in TASKS]
    print(f"ONNX Runtime {ort.__version__}")
    print_table(["Task", *VARIANTS], rows, names_machine=False)


if __name__ == "__main__":
    main()
