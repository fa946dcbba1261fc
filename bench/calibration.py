"""Size, KL divergence, time and memory of `--calibrate`, beside plain rounding.

The text is half Python's reference and half licences, as every Debian system has them. No setting
of calibration was chosen on it.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import onnxruntime
from measure import ROOT, cost_of, print_table
from tokenizers import Tokenizer

RUNTIME = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
TOKENS_OF_EACH = 1024
VARIANTS = [
    "--quantize int4",
    "--quantize int4 --calibrate",
    "--quantize int4 --calibrate --max-size 105MB",
    "--quantize int5 --calibrate --features split-k --ep cpu",
]


def write_tokens(tokenizer: Path, path: Path) -> None:
    texts = [
        topics["execmodel"] + topics["objects"],
        Path("/usr/share/common-licenses/GPL-3").read_text(),
    ]
    encode = Tokenizer.from_file(str(tokenizer)).encode
    path.write_text(
        json.dumps([encode(" ".join(t.split())).ids[: TOKENS_OF_EACH + 1] for t in texts])
    )


def measure(rewrite: Path, model: Path, options: str, folder: Path) -> list[str]:
    result, library = folder / "result.onnx", ["--ort-lib", str(RUNTIME)]
    more = library if "--calibrate" in options else []
    cost = cost_of([rewrite, "-q", model, "-o", result, *options.split(), *more])
    command = [
        str(word) for word in (rewrite, "verify", model, result, "--tokens", folder / "ids.json")
    ]
    report = subprocess.run([*command, "--json", *library], check=True, capture_output=True).stdout
    quality = json.loads(report)["quality"]
    size = sum(file.stat().st_size for file in folder.glob("result.onnx*"))
    return [
        f"`{options}`",
        f"{size / 1e6:.1f} MB",
        f"{quality['kl']:.3f}",
        f"{quality['top1']:.1%}",
        f"{cost.seconds:.0f} s",
        f"{cost.peak_mib:.0f} MiB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an export, with tokenizer.json beside it")
    parser.add_argument("--variant", action="append", help="options, in place of the usual ones")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_tokens(args.model.with_name("tokenizer.json"), Path(folder, "ids.json"))
        rows = [
            measure(args.rewrite, args.model, v, Path(folder)) for v in args.variant or VARIANTS
        ]
    print_table(["Options", "Size", "KL", "Top-1", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
