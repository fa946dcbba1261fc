"""Following a hint never leads to an error."""

import re
import subprocess

import numpy as np
import pytest
from support.cli import BINARY, refuse, run, save
from support.decoder import Decoder, causal, causal_and, window

pytestmark = pytest.mark.usefixtures("short_context")

EVERY_OTHER = causal_and(lambda d: d.g.Equal(d.g.Mod(d.distance, 2), 0))
MODELS = {
    "plain": Decoder(layers=1),
    "f16": Decoder(layers=1, dtype=np.float16, qk_norm="before-transpose"),
    "no mask": Decoder(layers=1, has_mask=False),
    "softcap": Decoder(layers=1, softcap=20.0, sinks=True, rules=(window(4),)),
    "partly fused": Decoder(rules=(causal, EVERY_OTHER)),
    "reads the cache's length": Decoder(layers=1, has_positions=False, rotated=8),
}
OPTIONS = [
    "",
    "--dtype f16",
    "--dtype bf16",
    "--quantize int4",
    "--quantize int5",
    "--dtype f16 --quantize nvfp4",
    "--dtype bf16 --quantize mxfp8",
    "--features static-cache",
    "--features split-k,transposed-matmul,fp8-kv-cache",
]
PROVIDERS = ["cpu", "cuda", "dml", "webgpu", "trt-rtx", "openvino", "qnn", "onnx-standard"]
OPTION = r"--[a-z-]+ [\w.-]*\w"


def hints_in(text: str) -> set[str]:
    found = re.findall(rf"\(({OPTION}) (?:avoids|applies)", text)
    for advice in re.findall(r"\btry (?:one of: )?(.*)", text):
        found += re.findall(rf"{OPTION}(?: {OPTION})*", advice)
    return set(found)


def outcome(model, options: str) -> subprocess.CompletedProcess[str]:
    command = [BINARY, model, "--dry-run", "--explain", *options.split()]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sampled(one_in=3)
def test_no_hint_leads_to_an_error(name):
    model, followed, errors = save(MODELS[name].build()), 0, []
    for options in (f"--ep {ep} {more}" for ep in PROVIDERS for more in OPTIONS):
        first = outcome(model, options)
        for hint in hints_in(first.stdout + first.stderr):
            followed += 1
            second = outcome(model, f"{options} {hint}")
            if second.returncode == 2:
                errors.append(f"{options} + {hint}: {second.stderr.strip()[:160]}")
    assert followed > 50
    assert not errors, "\n".join(errors)


def test_json_on_the_main_command_points_to_the_report():
    source = save(Decoder(layers=1).build())
    assert "--report -" in refuse(source, "--json")
    assert run(source, "--report", "-").stdout.startswith("{")
