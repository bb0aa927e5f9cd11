"""examples/coder, as its README runs it."""

import json
import shutil
import subprocess
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "coder"


def test_the_coding_agent_patches_tests_commits_and_pushes_once_approved(embedded_rig):
    rig, run = embedded_rig, ("run", "jobs.jsonl", "--workspace", "scratch/checkout")
    shutil.copytree(
        EXAMPLE, rig.project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("scratch", ".fleet")
    )
    subprocess.run([rig.project / "prepare.sh"], check=True)

    def origin(*arguments):
        return subprocess.check_output(
            ["git", "-C", rig.project / "scratch/origin.git", *arguments], text=True
        )

    assert "fleet waiting" in rig.cli(*run, status=3).stderr
    assert "fix/discount" not in origin("branch")
    rig.cli("approve", "--tool", "git-push")
    result = json.loads(rig.cli(*run).stdout)
    assert (result["usage"]["tool_calls"], result["tool_errors"]) == (7, 1)  # the tests failed only at first
    assert "+    return cents - cents * percent // 100" in origin("show", "fix/discount")
    assert origin("rev-parse", "fix/discount").strip() in result["output"]
