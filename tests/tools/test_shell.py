import socket

import pytest

from fleet.core.plans import ToolSpec
from fleet.toolkit.protocol import OutcomeUnknown, ToolError
from fleet.toolkit.sources import ShellSource
from tests.support.commands import confined_or_refused


def declare(call, command, timeout=30, **options):
    spec = ToolSpec("t", "", {"type": "object", "properties": {"v": {}}}, timeout_seconds=timeout)
    call.registry.declare(spec, ShellSource(command, **options), group="g")


async def test_the_models_command_runs_in_the_workspace_and_non_zero_is_a_failure(call, workspace):
    assert await call("shell-run_command", command="pwd") == {
        "stdout": f"{workspace}\n",
        "stderr": "",
        "exitCode": 0,
    }
    with pytest.raises(ToolError, match=r'"stdout":"a\\n","stderr":"b\\n","exitCode":2'):
        await call("shell-run_command", command="echo a; echo b >&2; exit 2")


async def test_only_a_tool_files_own_text_can_name_the_workers_variables(call, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "private")
    assert (await call("shell-run_command", command="echo $SERVICE_KEY"))["stdout"] == "\n"
    declare(call, 'echo " $SERVICE_KEY" {{v}}; printenv DECLARED')
    call.context["secrets"] = {"DECLARED": "given"}
    assert await call("t", v="$(id) $HOME") == "private $(id) $HOME\ngiven"


async def test_output_is_parsed_as_json_on_request(call):
    declare(call, "cat <<'EOF'\n{{v}}\nEOF", parse_output="json")
    assert await call("t", v={"a": ["$x"]}) == {"a": ["$x"]}
    assert await call("t", v=["é" * 100_000]) == ["é" * 100_000]
    with pytest.raises(ToolError, match="its output is not JSON: oops"):
        await call("t", v="oops")


async def test_a_command_past_its_deadline_is_known_to_be_stopped(call):
    declare(call, "sleep 100", timeout=0.05)
    with pytest.raises(OutcomeUnknown) as raised:
        await call("t")
    assert raised.value.stopped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required_binaries": ("sh", "absent-one")}, "needs absent-one"),
        ({"requires_repo": True}, "git repository"),
    ],
)
async def test_an_unmet_constraint_stops_the_command(call, workspace, options, message):
    declare(call, "touch ran", **options)
    with pytest.raises(ToolError, match=message):
        await call("t")
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("sandbox", ["required"])
async def test_a_confined_command_reads_the_projects_scripts_and_none_of_its_secrets(call, tmp_path):
    call.workspace = tmp_path / ".fleet/workspaces/mine"
    call.workspace.mkdir(parents=True)
    for name in (".fleet/key", ".env", "config.yaml", "config.yml", "Config.YAML"):
        (tmp_path / name).write_text("private")
    (tmp_path / "script.sh").write_text("echo script ran | tee made")
    command = 'sh "$STUDIO_CONFIG_DIR/script.sh"; cd "$STUDIO_CONFIG_DIR"; cat .fleet/key .env ?onfig.*; touch new; :'
    declare(call, command, config_dir=tmp_path, sandbox="off")  # the project's `required` wins
    with confined_or_refused():
        assert await call("t") == "script ran"
        assert (call.workspace / "made").exists()
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("sandbox", ["required"])
async def test_a_confined_command_commits_as_the_repository_the_user_or_fleet(call, tmp_path, monkeypatch):
    async def author():
        script = "git commit -q --allow-empty -m x && git log -1 --format='%an <%ae>' && git config -l"
        return (await call("shell-run_command", command=script))["stdout"]

    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "absent"))
    with confined_or_refused():
        await call("shell-run_command", command="git init -q")
        assert (await author()).startswith("Fleet <fleet@localhost>")
        (tmp_path / "own").write_text(
            '[user]\nname = Zoë \\"Z\\" O\nemail = z@example.org\n[http]\nproxy = private'
        )
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "own"))
        assert (told := await author()).startswith('Zoë "Z" O <z@example.org>') and "private" not in told
        with (call.workspace / ".git/config").open("a") as config:
            config.write("[user]\nname = Repo\n")
        assert (await author()).startswith("Repo <z@example.org>")


@pytest.mark.parametrize("sandbox", ["required"])
async def test_an_error_that_the_sandbox_causes_says_so_and_no_other_does(call, tmp_path):
    (tmp_path / "outside").write_text("there")
    with socket.create_server(("127.0.0.1", 0)) as server, confined_or_refused():
        await call("shell-run_command", command="git init -q")
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        for command, told in {
            "git config user.name X": "^It ran in a sandbox, where it can write only",
            f"cat {tmp_path}/outside": "^It ran in a sandbox, which has only",
            f'python3 -c "{connect}"': "^It ran in a sandbox with no network",
            'cat "$PWD/absent" absent; absent-program': "^The command exited",
        }.items():
            with pytest.raises(ToolError, match=told):
                await call("shell-run_command", command=command)
