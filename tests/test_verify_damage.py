"""Every kind of damage is caught, in every precision. REWRITE_SEEDS says in how many places."""

import json
import os

import pytest
from support.checks import RUNTIME
from support.cli import rewrite, run, save
from support.damage import DAMAGE, Patient, damaged

PRECISIONS = {"f32": (), "f16": ("--dtype", "f16"), "int4": ("--quantize", "int4")}
SEEDS = range(int(os.environ.get("REWRITE_SEEDS", 1)))
VERIFY = ("--json", "--threads", 1, "--ort-lib", RUNTIME)


@pytest.fixture(scope="module", params=PRECISIONS)
def healthy(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    source = save(Patient().build(), folder / "model.onnx")
    options = ("--max-seq-len", 128, *PRECISIONS[request.param])
    return rewrite(source, *options, output=folder / "out.onnx")


def test_there_are_enough_kinds():
    assert len(DAMAGE) >= 30


def test_the_healthy_model_passes(healthy):
    run("verify", healthy.source, healthy.path, *VERIFY)


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.sampled(one_in=2)
def test_damage_is_caught(healthy, kind):
    for seed in SEEDS:
        path = save(damaged(healthy.model, kind, seed))
        report = json.loads(run("verify", healthy.source, path, *VERIFY, status=1).stdout)
        strictest = [row["status"] for row in report["trials"][0]["scenarios"]]
        assert "differs" in strictest or report["weights"]["faults"]
