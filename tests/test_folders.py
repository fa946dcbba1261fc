"""A folder in, and a folder out."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from support.checks import RUNTIME, VERIFY, session_for
from support.cli import GQA, refuse, run, save, snapshot
from support.decoder import Decoder, tiny
from support.encoders import Encoder
from support.faults import calls_of, run_with
from support.folders import CONFIG, TEXTS, deploy, export, genai_config, write

WRITTEN = {"model.onnx", "config.json", "genai_config.json", ".rewrite-files", *TEXTS}
USERS = {"notes.txt": "mine", "runs/1/log": "also mine"}


def test_a_folder_gets_the_model_and_what_goes_with_it():
    left_out = {"model.safetensors": "", "model.safetensors.index.json": "", ".git/a.json": ""}
    more = {"1_Pooling/config.json": "{}", "spiece.model": "pieces", "empty.txt": ""}
    write(export(), left_out | more)
    report = deploy()
    files, given = snapshot("deploy"), snapshot("export")
    assert files.keys() == WRITTEN | more.keys()
    assert all(files[name] == given[name] for name in ("config.json", *TEXTS, *more))
    sizes = {f"deploy/{name}": len(files[name]) for name in files.keys() - {".rewrite-files"}}
    assert {file["path"]: file["bytes"] for file in report["files"]} == sizes
    assert report["ok"] and report["written"] and report["models"][0]["model"] == "model.onnx"
    run("export/model.onnx", "-o", "model.onnx")
    assert files["model.onnx"] == Path("model.onnx").read_bytes()
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("source", "folder"), [("export", "."), ("export//", "."), (".", "export")]
)
def test_the_default_output_is_beside_the_folder(source, folder):
    export()
    run(source, cwd=folder)
    assert snapshot("export.rewritten").keys() == WRITTEN


def hub_snapshot():
    """Every file is a link to a blob, and the model has external data."""
    tiny("--external", path="plain/onnx/model.onnx")
    write("plain", {"config.json": CONFIG, **TEXTS})
    Path("blobs").mkdir()
    for number, (name, content) in enumerate(snapshot("plain").items()):
        link = Path("snapshots/abc", name)
        link.parent.mkdir(parents=True, exist_ok=True)
        Path("blobs", str(number)).write_bytes(content)
        link.symlink_to(os.path.relpath(f"blobs/{number}", link.parent))


@pytest.mark.parametrize(
    ("source", "model"),
    [("snapshots/abc", "onnx/model.onnx"), ("snapshots/abc/onnx", "model.onnx")],
)
def test_a_snapshot_of_links_with_its_configuration_one_level_up(source, model):
    hub_snapshot()
    deploy(source, "--features", "static-cache")
    assert snapshot("deploy").keys() == WRITTEN - {"model.onnx"} | {model, f"{model}.data"}
    assert not any(path.is_symlink() for path in Path("deploy").rglob("*"))
    shutil.rmtree("blobs")
    assert session_for(Path("deploy", model)).get_inputs()[-1].shape[2] == 64
    assert genai_config()["model"]["decoder"]["filename"] == model


@pytest.mark.parametrize("other", ["model_q4.onnx", "cuda/fp16/model.onnx"])
def test_variants_are_named_and_one_is_asked_for(other):
    save(Decoder(has_positions=False).build(), export() / other)
    complaint = refuse("export", "-o", "deploy")
    assert "--model" in complaint and other in complaint and "model.onnx" in complaint
    assert "matches none" in refuse("export", "--model", "*int8*")
    for name in other, "model.onnx":
        deploy("export", "--model", name)
        assert [file for file in snapshot("deploy") if file.endswith(".onnx")] == [name]
    assert len(json.loads(run("inspect", "export", "--json").stdout)["models"]) == 2


def test_an_encoder_beside_its_decoder():
    save(Encoder().build(), export() / "encoder_model.onnx")
    options = ("--features", "static-cache,last-token-logits", "--require", "gqa,mha")
    done = run("export", "-o", "deploy", *options, *VERIFY, "--markdown", "summary.md")
    assert re.findall("^== (.*)", done.stdout, re.MULTILINE) == ["encoder_model.onnx", "model.onnx"]
    assert "encoder_model.onnx" in Path("summary.md").read_text()
    assert "deploy/model.onnx" in Path("summary.md").read_text()
    assert session_for(Path("deploy/model.onnx")).get_outputs()[-1].shape[1] == 1
    assert "--require moe" in refuse("export", "-o", "other", "--require", "moe", status=1)
    assert "for one model" in refuse("export", "--html", "page.html")


def test_gqa_is_not_required_of_a_decoder_for_the_first_call():
    """Optimum writes one beside the decoder that takes a KV cache."""
    first = save(Encoder("causal").build(), export() / "decoder_model.onnx")
    assert "0 of 2" in refuse(first, "-o", "out.onnx", "--require", "gqa", status=1)
    assert deploy("export", "--require", "gqa")["ok"]


def test_nothing_appears_unless_all_succeeds():
    save(Encoder().build(), export(Decoder(head=4).build()) / "encoder.onnx")
    report = deploy("export", "--require", "gqa", status=1)
    assert not report["ok"] and report["failures"][0].startswith("model.onnx: --require gqa")
    assert [model["written"] for model in (report, *report["models"])] == [False] * 3
    assert not deploy("export", "--dry-run")["written"]
    Path("export/z.onnx").write_text("no model")
    assert "z.onnx" in refuse("export", "-o", "deploy")
    assert os.listdir() == ["export"]


def test_a_second_run_replaces_our_files_and_keeps_the_users():
    write(export(), {"old.txt": "goes"})
    deploy()
    write("deploy", USERS)
    Path("deploy/link").symlink_to("../export")
    Path("deploy/empty").mkdir()
    Path("deploy/runs").chmod(0o700)
    Path("export/old.txt").unlink()
    deploy("export", "--quantize", "int4")
    deploy("export", "--quantize", "int4", output="fresh")
    assert snapshot("deploy") == snapshot("fresh") | {k: v.encode() for k, v in USERS.items()}
    assert os.readlink("deploy/link") == "../export" and Path("deploy/empty").is_dir()
    assert Path("deploy/runs").stat().st_mode & 0o777 == 0o700
    assert Path("deploy/notes.txt").stat().st_nlink == 1 and not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["model.onnx", "genai_config.json", "tokenizer.json"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_that_we_did_not_write_is_never_replaced(name, was_ours):
    export()
    if was_ours:
        deploy()
    write("deploy", {name: "edited"})
    assert f"deploy/{name}: would be replaced" in refuse("export", "-o", "deploy")


def test_a_users_file_stays_theirs_even_if_it_is_the_same_as_ours():
    export()
    write("deploy", TEXTS)
    deploy()
    Path("export/tokenizer.json").unlink()
    deploy()
    assert Path("deploy/tokenizer.json").exists()


def test_weights_that_a_users_model_needs_stay():
    tiny("--external", path="export/model.onnx")
    deploy()
    shutil.copy("deploy/model.onnx", "deploy/backup.onnx")
    assert "holds the weights of" in refuse("export", "-o", "deploy", "--quantize", "int8")


def test_the_output_may_lie_in_the_export_or_be_a_link():
    Path("elsewhere").mkdir()
    Path("link").symlink_to("elsewhere")
    for output in "export/deploy", "export/deploy", "link":
        deploy(export(), output=output)
        assert snapshot(output).keys() == WRITTEN
    assert Path("link").is_symlink()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("export -o export", "would be replaced"),
        ("export -o .", "working folder"),
        ("export -o export/config.json", "is a file"),
        ("export -o missing/deploy", "cannot be made"),
        ("export -o export --dry-run", "would be replaced"),
        ("export -o deploy --report deploy", "outside the output folder"),
        ("export --markdown export/tokenizer.json", "is a file of an export"),
        ("export --link-weights", "--link-weights"),
        ("export -o deploy/ --report deploy/report.json", "outside the output folder"),
        ("export/model.onnx --model x", "no folder is named"),
    ],
)
def test_mistakes(args, cause):
    export()
    assert cause in refuse(*args.split())


def test_a_result_is_replaced_only_by_all_of_itself():
    save(Encoder().build(), export(name="onnx/model.onnx") / "onnx/encoder.onnx")
    deploy()
    assert "a part of itself" in refuse("deploy", "-o", "deploy", "--model", "encoder.onnx")
    assert "a part of itself" in refuse("deploy/onnx", "-o", "deploy")
    assert len(deploy("deploy", "--quantize", "int8")["models"]) == 2


def test_a_folder_that_we_may_not_change_stops_the_run():
    deploy(export())
    write("deploy", USERS)
    before, args = snapshot(), ["export", "-o", "deploy", "--quantize", "int8"]
    call = next(
        c for c in calls_of([*args, "--dry-run"]) if "faccessat" in c.name and '/runs"' in c.text
    )
    done = run_with(args, call.inject("error=EACCES"))
    assert done.returncode == 2 and "deploy/runs: Permission denied" in done.stderr
    assert snapshot() == before


def test_a_subfolder_may_be_a_whole_export():
    write("hub", {"config.json": {}})
    for name in "cpu/int4", "cuda":
        deploy(export(), output="made")
        shutil.copytree("made", f"hub/{name}", ignore=shutil.ignore_patterns(".*"))
    deploy("hub", "--model", "cpu/*", "--ep", "onnx-standard")
    assert snapshot("deploy").keys() == WRITTEN
    assert not genai_config()["search"]["past_present_share_buffer"]


def test_the_folder_above_counts_only_if_it_is_a_models():
    write("project", {"config.json": {}, "secrets.json": {}, "2_Dense/model.safetensors": ""})
    for name in "mine", "onnx":
        save(Decoder().build(), f"project/{name}/model.onnx")
        deploy(f"project/{name}")
        assert ("secrets.json" in snapshot("deploy")) == (name == "onnx")
    assert Path("deploy/2_Dense/model.safetensors").exists()


def test_inspect_diff_and_verify_take_folders():
    deploy(export())
    assert GQA in run("inspect", "deploy").stdout
    assert GQA in run("diff", "export", "deploy", status=1).stdout
    run("diff", "deploy", "deploy/model.onnx")
    assert json.loads(run("verify", "export", "deploy", "--json", "--ort-lib", RUNTIME).stdout)[
        "same"
    ]
    save(Encoder().build(), "export/encoder.onnx")
    for command, options in ("diff", ()), ("verify", ("--ort-lib", RUNTIME)):
        result = json.loads(run(command, "export", "deploy", "--json", *options, status=1).stdout)
        assert (result["same"], result["only_in_a"]) == (False, ["encoder.onnx"])


CHANGES = "pwrite64|copy_file_range|fsync|mkdir(at)?|rmdir|rename(at2?)?|(un)?link(at)?"
NO_EXCHANGE, NO_LINKS = "?renameat2:error=EINVAL", "?link,linkat:error=EPERM"


@pytest.mark.parametrize(
    ("replaces", "fault", "lacks"),
    [
        (False, "signal=KILL", ()),
        (True, "signal=KILL", ()),
        (True, "signal=TERM", ()),
        (True, "signal=TERM", (NO_EXCHANGE, NO_LINKS)),
        (False, "error=ENOSPC", ()),
    ],
)
def test_the_folder_is_whole_whatever_happens(replaces, fault, lacks):
    export()
    Path("start").mkdir()
    if replaces:
        deploy("export", "--skip", "gqa", output="start/deploy")
        write("start/deploy", USERS)
    args = ["export", "-q", "-o", "work/deploy"]
    shutil.copytree("start", "work")
    calls = [call for call in calls_of(args, *lacks) if re.fullmatch(CHANGES, call.name)]
    before, after = snapshot("start/deploy"), snapshot("work/deploy")
    assert before != after and len(calls) > 10
    for call in (call for call in calls if "INJECTED" not in call.text):
        shutil.rmtree("work")
        shutil.copytree("start", "work")
        status = run_with(args, *lacks, call.inject(fault)).returncode
        now = snapshot("work/deploy")
        assert now in {0: [after], 2: [before]}.get(status, [before, after]), call
        assert status == -signal.SIGKILL or not list(Path("work").glob(".*")), call


def test_a_failed_rename_never_hides_the_old_folder():
    deploy(export(), "--skip", "gqa")
    write("deploy", USERS)
    before = snapshot("deploy")
    args, lacks = ["export", "-o", "deploy"], (NO_EXCHANGE, NO_LINKS)
    shutil.copytree("deploy", "spare")
    calls = calls_of(["export", "-o", "spare"], *lacks)
    aside = next(call for call in calls if call.name == "rename" and '.old")' in call.text)
    done = run_with(args, *lacks, f"rename:error=EACCES:when={aside.number + 1}+")
    assert done.returncode == 2
    assert snapshot(done.stderr.strip().partition("the old folder is now ")[2]) == before
