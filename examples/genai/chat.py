#!/usr/bin/env python3
"""Chat with a folder that `rewrite` wrote, on onnxruntime-genai. Each line of stdin is a turn."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence

import onnxruntime_genai as genai


def continue_tokens(model: genai.Model, prompt: Sequence[int], count: int) -> Iterator[int]:
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(prompt)
    for _ in range(count):
        generator.generate_next_token()
        if generator.is_done():
            return
        yield int(generator.get_next_tokens()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument(
        "--plain", action="store_true", help="continue each line, without a template"
    )
    args = parser.parse_args()

    model = genai.Model(args.folder)
    tokenizer = genai.Tokenizer(model)
    messages = []
    for line in sys.stdin:
        prompt = line.rstrip("\n")
        messages.append({"role": "user", "content": prompt})
        if not args.plain:
            prompt = tokenizer.apply_chat_template(json.dumps(messages), add_generation_prompt=True)
        stream, answer = tokenizer.create_stream(), ""
        for token in continue_tokens(model, tokenizer.encode(prompt), args.tokens):
            piece = stream.decode(token)
            print(piece, end="", flush=True)
            answer += piece
        print()
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
