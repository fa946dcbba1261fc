"""Folders under onnxruntime-genai: the time of a prefill and of a decode step, and whether a
two-turn chat has the greedy tokens that plain ONNX Runtime gives. The folders take turns."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_genai as genai
from measure import print_table
from sessions import TYPES

QUESTIONS = ["What is the capital of France?", "And which river runs through it?"]
PROMPT, STEPS, ANSWER = 256, 48, 40


def start(model: genai.Model) -> genai.Generator:
    params = genai.GeneratorParams(model)
    params.set_search_options(do_sample=False, repetition_penalty=1.0)
    return genai.Generator(model, params)


def time_generation(model: genai.Model) -> tuple[float, float]:
    """Milliseconds for the prompt, and for the median step. No token can end the text early."""
    tokens = np.random.default_rng(0).integers(100, 1000, PROMPT + STEPS, np.int32)
    generator, times = start(model), []
    for part in (tokens[:PROMPT], *tokens[PROMPT:, None]):
        begin = time.perf_counter()
        generator.append_tokens(part)
        generator.get_logits()
        times.append(1000 * (time.perf_counter() - begin))
    return times[0], statistics.median(times[1:])


def answer_plainly(folder: Path, prompt: list[int], count: int) -> list[int]:
    """With a growing KV cache, on the folder's provider."""
    options = ort.SessionOptions()
    for library in folder.glob("librewrite_ops.so"):
        options.register_custom_ops_library(str(library))
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    (name,) = (decoder["session_options"]["provider_options"] or [["cpu"]])[0]
    provider = f"{name.upper()}ExecutionProvider"
    session = ort.InferenceSession(folder / "model.onnx", options, [provider])
    inputs = session.get_inputs()
    caches = [value for value in inputs if value.name.startswith("past")]
    past = [np.zeros((1, v.shape[1], 0, v.shape[3]), TYPES[v.type]) for v in caches]
    tokens, new = list(prompt), prompt
    for _ in range(count):
        known = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens) - len(new), len(tokens))[None],
        } | {value.name: array for value, array in zip(caches, past, strict=True)}
        logits, *past = session.run(None, {value.name: known[value.name] for value in inputs})
        new = [int(logits[0, -1].argmax())]
        tokens += new
    return tokens[len(prompt) :]


def chats_alike(folder: Path, model: genai.Model) -> bool:
    tokenizer, messages, is_alike = genai.Tokenizer(model), [], True
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        text = tokenizer.apply_chat_template(json.dumps(messages), add_generation_prompt=True)
        prompt, generator = tokenizer.encode(text).tolist(), start(model)
        generator.append_tokens(prompt)
        answer: list[int] = []
        while len(answer) < ANSWER:
            generator.generate_next_token()
            if generator.is_done():
                break
            answer.append(int(generator.get_next_tokens()[0]))
        is_alike &= answer == answer_plainly(folder, prompt, len(answer))
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})
    return is_alike


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chat", action="store_true", help="also compare the first folder's chat")
    args = parser.parse_args()
    models = [genai.Model(str(folder)) for folder in args.folders]
    rounds = [[time_generation(model) for model in models] for _ in range(args.rounds + 1)]
    rows = [
        [folder.name, f"{prefill:.1f}", f"{step:.2f}"]
        for folder, (prefill, step) in zip(args.folders, np.median(rounds[1:], axis=0), strict=True)
    ]
    print(f"onnxruntime-genai {genai.__version__}; milliseconds")
    print_table(["Folder", f"Prefill of {PROMPT} tokens", "Decode step"], rows)
    if args.chat:
        print("The same greedy tokens:", chats_alike(args.folders[0], models[0]))


if __name__ == "__main__":
    main()
