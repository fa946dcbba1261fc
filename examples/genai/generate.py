#!/usr/bin/env python3
"""Write genai_config.json beside a rewritten decoder, and generate with onnxruntime-genai.

Sizes and tensor names come from `rewrite inspect --json`. The special token ids and the hidden
size come from the Hugging Face config.json, which must be in the same folder as the model.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as genai

Json = dict[str, Any]
ROLES = {"tokens": "input_ids", "mask": "attention_mask", "positions": "position_ids"}


def caches(tensors: list[Json]) -> list[Json]:
    return [tensor for tensor in tensors if len(tensor["shape"] or ()) == 4]


def cache_names(tensors: list[Json], prefix: str) -> dict[str, str]:
    """The name patterns of the KV cache, such as "present.%d.key", from the first layer."""
    return {
        f"{prefix}_{part}_names": re.sub(r"\d+", "%d", tensor["name"], count=1)
        for part, tensor in zip(("key", "value"), caches(tensors)[:2], strict=True)
    }


def make_config(filename: str, facts: Json, config: Json, provider: str) -> Json:
    layers, slots = facts["layers"], facts["cache"]["slots"]
    logits = next(output for output in facts["outputs"] if output["name"] == "logits")
    context = slots or facts["context"] or config["max_position_embeddings"]
    inputs = {key: name for role, key in ROLES.items() if (name := facts["roles"].get(role))}
    _, kv_heads, _, head_size = caches(facts["inputs"])[0]["shape"]
    ends = config["eos_token_id"]
    first_end = ends[0] if isinstance(ends, list) else ends
    token_ids = {
        key: first_end if config.get(key) is None else config[key]
        for key in ("bos_token_id", "eos_token_id", "pad_token_id")
    }
    decoder = {
        "filename": filename,
        "hidden_size": config["hidden_size"],
        "head_size": layers[0]["head_size"] or head_size,
        "num_attention_heads": layers[0]["heads"],
        "num_key_value_heads": layers[0]["kv_heads"] or kv_heads,
        "num_hidden_layers": len(layers),
        "inputs": inputs | cache_names(facts["inputs"], "past"),
        "outputs": {"logits": "logits"} | cache_names(facts["outputs"], "present"),
        "session_options": {"provider_options": [] if provider == "cpu" else [{provider: {}}]},
    }
    return {
        "model": {
            "type": "decoder",
            "vocab_size": logits["shape"][-1],
            "context_length": context,
            **token_ids,
            "decoder": decoder,
        },
        "search": {"max_length": context, "past_present_share_buffer": slots is not None},
    }


def write_config(model: Path, rewrite: str, provider: str, library: Path | None) -> None:
    command = [rewrite, "inspect", str(model), "--json"]
    facts = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if not facts["layers"] or not facts["cache"]:
        sys.exit(f"{model} is not a decoder with a cache")
    config = json.loads(model.with_name("config.json").read_bytes())
    result = make_config(model.name, facts, config, provider)
    if library:
        # onnxruntime-genai refuses a library outside the model's folder.
        if library.resolve().parent != model.parent.resolve():
            shutil.copy(library, model.parent)
        result["model"]["decoder"]["session_options"]["custom_ops_library"] = library.name
    model.with_name("genai_config.json").write_text(json.dumps(result, indent=2) + "\n")


def continue_greedily(model: genai.Model, prompt: Sequence[int], count: int) -> Iterator[int]:
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(np.array(prompt, np.int32))
    for _ in range(count):
        generator.generate_next_token()
        if generator.is_done():
            return
        yield int(generator.get_next_tokens()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", help="text to continue; needs the tokenizer beside the model")
    prompt.add_argument("--ids", type=int, nargs="+", help="token ids to continue")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("--provider", default="cpu", help="as onnxruntime-genai names it")
    parser.add_argument("--rewrite", default="rewrite", help="the path of the command")
    parser.add_argument("--ops-lib", type=Path, help="librewrite_ops.so, if the model needs it")
    args = parser.parse_args()

    write_config(args.model, args.rewrite, args.provider, args.ops_lib)
    if not args.prompt and not args.ids:
        return
    model = genai.Model(str(args.model.parent))
    if args.ids:
        print(*continue_greedily(model, args.ids, args.tokens))
        return
    tokenizer = genai.Tokenizer(model)
    tokens = list(continue_greedily(model, tokenizer.encode(args.prompt), args.tokens))
    print(args.prompt + tokenizer.decode(np.array(tokens, np.int32)))


if __name__ == "__main__":
    main()
