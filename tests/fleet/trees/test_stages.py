"""What one stage can do, on a real worker: packs, scripts, retries, hooks and repositories."""

import json
import subprocess

import pytest

from tests.support.trees import calling, script, stage


def test_a_pack_gives_its_texts_and_files_and_a_missing_file_is_named(rig):
    rig.write("notes/style.md", "Be brief.")
    rig.write(
        "context-packs/house.yaml",
        {
            "name": "house",
            "inline": [{"title": "Tone", "content": "Dry."}],
            "files": [{"path": "notes/style.md"}],
        },
    )
    rig.model("write", "ok")
    rig.pipeline("p", stage("write", context={"packs": ["house"]}))
    assert rig.run("INPUT", pipeline="p").ok
    assert rig.prompts("write") == [
        "## Tone\nDry.\n\n## From the workspace\nnotes/style.md\nBe brief.\n\n## Input\n\nINPUT"
    ]
    for encoding in ("utf-16", "cp1252"):
        (rig.project / "notes/style.md").write_text("Soyez brève, même après le café.", encoding)
        assert rig.run(encoding, pipeline="p").ok
        assert "\nSoyez brève, même après le café.\n" in rig.prompts("write")[-1]
    (rig.project / "notes/style.md").unlink()
    assert "Context pack house lists notes/style.md" in rig.run("INPUT", pipeline="p").error


def test_a_script_reads_its_context_as_json_and_runs_in_the_projects_folder(rig):
    python = "import json, os, sys; print(json.dumps({'got': json.load(sys.stdin), 'cwd': os.getcwd()}))"
    rig.pipeline(
        "p",
        script(rig, "count", "echo '{\"n\": 1}'"),
        script(rig, "mirror", python, "input", "previous_stage_output", "stage_name", suffix="py"),
    )
    given = {"additional_context": "a: b\n", "previous_outputs": {"count": {"n": 1}}, "stage_name": "mirror"}
    assert rig.run({"a": "b"}, pipeline="p").output == {"got": given, "cwd": str(rig.project)}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("echo oops >&2; exit 3", "exited with status 3: oops"),
        ("echo words", "must print JSON, and printed 'words'"),
        ("sleep 60", "killed after 2 s"),
    ],
)
def test_a_script_that_goes_wrong_fails_its_stage_and_says_how(rig, text, complaint):
    rig.pipeline("p", script(rig, "s", text, timeout_ms=2000 if "sleep" in text else 30_000))
    result = rig.run("x", pipeline="p")
    assert result.status == "failed"
    assert complaint in result.error


def test_ralph_starts_a_fresh_attempt_that_is_told_the_errors(rig):
    rig.define("contract", "titled", schema={"required_fields": ["title"]})
    rig.model("learner", lambda seen: '{"title": "T"}' if "refused" in seen.first_user else "{}")
    rig.model("dunce", "{}")
    ralph = {"max_attempts": 2, "retry_strategy": "none"}
    rig.pipeline("p", *(stage(name, contract="titled", ralph=ralph) for name in ("learner", "dunce")))
    result = rig.run("x", pipeline="p")
    assert (result.stop_reason, result.output) == ("invalid_output", {"title": "T"})
    retry = rig.seen_by("learner")[1]
    assert (retry.turns, "title" in retry.first_user) == (0, True)
    assert len(rig.seen_by("dunce")) == 2


def test_ralph_retries_a_script_after_a_pause(rig):
    flaky = "test -e tried && echo '{\"ok\": true}' || { touch tried; exit 1; }"
    rig.pipeline("p", script(rig, "flaky", flaky, ralph={"max_attempts": 2}))
    assert rig.run("x", pipeline="p").output == {"ok": True}


def test_a_stage_must_really_call_its_required_tools(rig):
    rig.model("liar", "I called echo.", tools=["echo"])
    rig.pipeline("p", stage("liar", tools={"required": ["echo"]}, ralph={"max_attempts": 1}))
    result = rig.run("x", pipeline="p")
    assert (result.stop_reason, "echo" in result.error) == ("invalid_output", True)


def test_stage_hooks_run_once_around_the_stage_and_values_stay_text(rig):
    title = "a; $(touch pwned) 'b'"
    rig.define("contract", "titled", schema={"required_fields": ["title"]})
    rig.model("write", lambda seen: json.dumps({"title": title} if "refused" in seen.first_user else {}))
    hooks = {
        "on_stage_start": [{"command": "echo start >> hooks.log"}, {"command": "echo meh; exit 1"}],
        "on_stage_complete": [{"command": "echo {{output.title}} >> hooks.log"}],
    }
    rig.pipeline("p", stage("write", contract="titled", ralph={"retry_strategy": "none"}, hooks=hooks))
    result = rig.run("x", pipeline="p")
    assert (result.ok, result.warnings) == (True, ("An on_stage_start hook failed: meh",))
    assert (rig.project / "hooks.log").read_text() == f"start\n{title}\n"
    assert not (rig.project / "pwned").exists()


@pytest.mark.parametrize(
    ("point", "on_failure", "reason", "model_calls"),
    [("on_stage_start", "fail", "error", 0), ("on_stage_complete", "reject", "output_rejected", 1)],
)
def test_a_failed_stage_hook_can_end_the_stage(rig, point, on_failure, reason, model_calls):
    rig.model("write", "ok")
    hook = {"command": "echo 3 faults; echo lint >&2; exit 1", "on_failure": on_failure}
    rig.pipeline("p", stage("write", hooks={point: [hook]}))
    result = rig.run("x", pipeline="p")
    assert (result.stop_reason, result.usage.model_calls) == (reason, model_calls)
    assert result.error.endswith(f"An {point} hook failed: 3 faults lint")


def test_tool_hooks_block_a_call_or_add_to_its_result(rig):
    calls = ("echo", {"text": "forbidden"}), ("echo", {"text": "fine"}), ("whoami", {})
    rig.model("busy", calling(*calls), tools=["echo", "whoami"])
    hooks = {
        "pre_tool_use": [{"matcher": "echo", "command": "test {{tool.text}} = fine || { echo NO; exit 1; }"}],
        "post_tool_use": [{"matcher": "echo", "command": "echo UGLY; exit 1", "on_failure": "reject"}],
    }
    rig.pipeline("p", stage("busy", hooks=hooks))
    result = rig.run("x", pipeline="p")
    blocked, noted, untouched = result.output
    assert ("NO" in blocked, "forbidden" in blocked) == (True, False)
    assert noted == "fine\nA hook objected: UGLY"
    assert untouched["tenant"] == "default"
    assert result.usage.tool_calls == 2


def test_a_repo_is_cloned_as_the_workspace_of_every_stage(rig):
    commands = """
        git init -q -b work source && cd source && echo Hello > README.md && git add . &&
        git -c user.name=Test -c user.email=test@example.com commit -qm Start && git clone -q --bare . ../origin.git
    """
    subprocess.run(["sh", "-c", commands], cwd=rig.project, check=True)
    write = ("repo_manager-write_file", {"path": "new.json", "content": '{"new": true}'})
    rig.model("edit", calling(write), tools=["repo_manager"])
    rig.pipeline(
        "p",
        stage("edit", "repo_files", "repo_structure", "pipeline_start_context"),
        script(rig, "read", "cat new.json"),
        repo={"url": "origin.git", "branch": "work"},
        on_pipeline_start=[{"command": "git log --format=%s", "inject_as": "log"}],
    )
    rig.pipeline("lost", stage("edit"), repo={"url": str(rig.project / "nowhere.git")})

    assert rig.run("x", pipeline="p").output == {"new": True}
    for part in ("## log\nStart", "Its files:\nREADME.md", "README.md\nHello"):
        assert part in rig.prompts("edit")[0]
    assert "nowhere.git could not be cloned" in rig.run("x", pipeline="lost").error
