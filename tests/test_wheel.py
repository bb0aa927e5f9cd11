"""The built wheel, on its own and beside a user's own `tasks` and `tools`."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_runs_the_starter_beside_a_users_own_modules(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("turnfleet-*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = (tmp_path / "env").glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {
        "fleet",
        "fleet_tasks",
        "fleet_tools",
    }
    # The libraries come from this environment. Its own .pth files, which point at the source, are not read.
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    project = tmp_path / "project"
    (project / "tools").mkdir(parents=True)
    for own in ("tasks.py", "celery.py", "tools/__init__.py", "tools/deploy.py"):
        (project / own).write_text("raise SystemExit('the user\\'s own module was imported')")
    env = {name: text for name, text in os.environ.items() if not name.startswith(("FLEET_", "PYTHONPATH"))}

    def fleet(*arguments):
        command = [tmp_path / "env/bin/python", "-P", "-m", "fleet", *arguments]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    fleet("init")
    done = fleet("run", "jobs.jsonl", "--agent", "support")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(rows) == 5 and all(row["usage"]["tool_calls"] == 1 and not row["tool_errors"] for row in rows)
    assert "mock" in done.stderr
