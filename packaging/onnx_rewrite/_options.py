"""The keywords of each function. `rewrite --help` explains them."""

import os
from collections.abc import Sequence
from typing import Literal, Optional, TypedDict, Union

File = Union[str, "os.PathLike[str]"]
Files = Union[File, Sequence[File]]
Names = Union[str, Sequence[str]]


class CommonOptions(TypedDict, total=False):
    model: Names
    threads: int


class InspectOptions(CommonOptions, total=False):
    ep_file: Files
    graph: bool


class DiffOptions(CommonOptions, total=False):
    html: File
    markdown: File


class VerifyOptions(DiffOptions, total=False):
    ep: str
    ort_version: str
    ep_file: Files
    tolerance: float
    weight_tolerance: float
    max_kl: float
    tokens: File
    input_shape: Names
    inputs: Files
    assume: Names
    ort_lib: File
    ops_lib: File


class RewriteOptions(VerifyOptions, total=False):
    output: Optional[File]
    features: Names
    skip: Names
    only: Names
    padding: Literal["any", "right"]
    max_seq_len: Optional[int]
    dtype: Optional[Literal["f16", "bf16", "f32"]]
    keep_io_types: bool
    dtype_exclude: Names
    quantize: Optional[str]
    block_size: int
    symmetric: bool
    accuracy_level: int
    quantize_as: Names
    quantize_exclude: Names
    calibrate: bool
    max_size: Union[str, int]
    statistics: File
    save_statistics: File
    kv_cache_scale_file: File
    link_weights: bool
    dry_run: bool
    require: Names
    strict: bool
    diff: bool
    verify: bool
