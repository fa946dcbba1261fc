"""Folders as exporters write them."""

import json
from pathlib import Path

from support.cli import run, save
from support.decoder import Decoder

CONFIG = {
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": [0],
    "pad_token_id": None,
}
TEXTS = {"tokenizer.json": "{}", "tokenizer_config.json": "{}", "chat_template.jinja": "{{ x }}"}


def write(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))


def export(model=None, folder="export", name="model.onnx"):
    save(model or Decoder().build(), Path(folder, name))
    write(folder, {"config.json": CONFIG, **TEXTS})
    return Path(folder)


def deploy(source="export", *options, output="deploy", status=0):
    """The report."""
    return json.loads(run(source, "-o", output, "--report", "-", *options, status=status).stdout)


def genai_config(folder="deploy"):
    return json.loads(Path(folder, "genai_config.json").read_text())
