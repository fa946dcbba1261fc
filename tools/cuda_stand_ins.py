"""Stand-ins for NVIDIA's libraries, whose every function does nothing and reports success.

With them the GPU wheel of ONNX Runtime lists its CUDA kernels on a machine that has no GPU.
"""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

NVIDIA_LIBRARY = re.compile(r"Shared library: \[(lib(?:cu|nv).*)\]")
NVIDIA_FUNCTION = re.compile(r"cu|nv|create|get|init")


def imported_functions(wheel: Path) -> dict[str, set[str]]:
    """The functions that an installed wheel takes from each of NVIDIA's libraries."""
    functions: dict[str, set[str]] = defaultdict(set)
    for binary in wheel.glob("onnxruntime/capi/*.so"):
        libraries = NVIDIA_LIBRARY.findall(
            subprocess.check_output(["readelf", "--dynamic", binary], text=True)
        )
        symbols = subprocess.check_output(
            ["nm", "--dynamic", "--undefined-only", "--just-symbols", binary], text=True
        )
        for library in libraries:
            for symbol in symbols.split():
                name, _, version = symbol.partition("@")
                if version == library or (not version and NVIDIA_FUNCTION.match(name)):
                    functions[library].add(name)
            functions.setdefault(library, set())
    return functions


def build_stand_ins(wheel: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for library, names in imported_functions(wheel).items():
        source = "".join(f"int {name}(void) {{ return 0; }}\n" for name in names)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", str(folder / library)]
        command.append(f"-Wl,-soname,{library},--default-symver")
        subprocess.run(command, input=source, text=True, check=True)
