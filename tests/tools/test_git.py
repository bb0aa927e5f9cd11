import asyncio
import os
import shutil
import socket
import subprocess

import pytest

from fleet.core.limits import Scope
from fleet.core.plans import Repo
from fleet.toolkit.cloning import clone
from fleet.toolkit.protocol import ToolError
from tests.support.commands import confined_or_refused

both_ways = pytest.mark.parametrize("sandbox", ["auto", "off"])


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    env = {"PATH": os.environ["PATH"]}
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True, env=env).strip()


@pytest.fixture(scope="module")
def seed(tmp_path_factory):
    seed = tmp_path_factory.mktemp("seed")
    (seed / "src").mkdir()
    (seed / "src/sum.sh").write_text("echo $((1 - 2))\n")
    (seed / "notes").write_text("notes\n")
    git(seed, "init", "-q", "-b", "main", "--template=")
    git(seed, "add", ".")
    git(seed, "commit", "-qm", "Start")
    git(seed, "clone", "-q", "--bare", "--template=", ".", ".git/origin.git")
    return seed / ".git/origin.git"


@pytest.fixture(autouse=True)
async def origin(seed, tmp_path, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    origin = shutil.copytree(seed, tmp_path.resolve() / "origin.git")
    await clone(Repo(str(origin), "main"), workspace)
    return origin


def push_from_elsewhere(origin, name, text):
    other = origin.with_name("other")
    git(origin, "clone", "-q", origin, other)
    (other / name).write_text(text)
    git(other, "add", ".")
    git(other, "commit", "-qm", "Elsewhere")
    git(other, "push", "-q")


@both_ways
async def test_an_agent_can_patch_test_commit_and_push(call, workspace, origin):
    await call("git-checkout", branch="fix/sum", create=True)
    await call("patch-apply_patch", path="src/sum.sh", patch="@@\n-echo $((1 - 2))\n+echo $((1 + 2))")
    await call("repo_manager-write_file", path="-new *é", content="")
    (workspace / "notes").unlink()
    assert (await call("shell-run_command", command="sh src/sum.sh"))["stdout"] == "3\n"
    status = await call("git-status")
    assert (status["modified"], status["untracked"]) == (["notes", "src/sum.sh"], ["-new *é"])
    assert "+echo $((1 + 2))" in (await call("git-diff", file="src"))["diff"]

    assert (await call("git-commit", message="--amend", files=["src"]))["files"] == ["src/sum.sh"]
    committed = await call("git-commit", message="The rest")
    assert committed["files"] == ["-new *é", "notes"] and (await call("git-status"))["clean"]
    assert not (await call("git-push", set_upstream=True))["up_to_date"]
    assert git(origin, "log", "--format=%s", "fix/sum").split("\n") == ["The rest", "--amend", "Start"]
    assert git(workspace, "rev-parse", "@{upstream}") == committed["commit"]
    assert (await call("git-push"))["up_to_date"]
    with pytest.raises(ToolError, match="nothing to commit"):
        await call("git-commit", message="Again")


@both_ways
async def test_a_rejected_push_is_mended_by_pulling_and_resolving(call, workspace, origin):
    push_from_elsewhere(origin, "notes", "theirs\n")
    (workspace / "notes").write_text("ours\n")
    await call("git-commit", message="Ours")
    with pytest.raises(ToolError, match="rejected"):
        await call("git-push")
    with pytest.raises(ToolError, match="CONFLICT"):
        await call("git-pull")
    assert (await call("git-status"))["conflicted"] == ["notes"]
    (workspace / "notes").write_text("ours\n")
    await call("git-commit", message="Merge")
    await call("git-push")
    assert git(origin, "rev-list", "--count", "main") == "4"


async def test_pushing_and_pulling_work_over_a_network(call, workspace, origin):
    """git's own daemon answers each connection, as it would under inetd."""
    daemon = ["git", "daemon", "--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"]

    async def serve():
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            with connection:
                connection.setblocking(True)
                await asyncio.to_thread(subprocess.run, daemon, stdin=connection, stdout=connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        serving = asyncio.create_task(serve())
        git(workspace, "remote", "set-url", "origin", f"git://127.0.0.1:{listener.getsockname()[1]}{origin}")
        push_from_elsewhere(origin, "theirs", "theirs")
        assert (await call("git-pull"))["updated"] and (workspace / "theirs").exists()
        (workspace / "ours").touch()
        commit = (await call("git-commit", message="Ours"))["commit"]
        await call("git-push")
        serving.cancel()
    assert git(origin, "rev-parse", "main") == commit


async def test_no_name_passes_for_an_option_a_refspec_or_a_url(call, origin):
    for branch in ("--orphan=x", "-f", "+main", "main:other", "@{-1}", "a..b", "", "refs/tags/v1"):
        with pytest.raises(ToolError, match="not a branch name"):
            await call("git-checkout", branch=branch)
    with pytest.raises(ToolError, match="not a branch name"):
        await call("git-pull", branch="--upload-pack=false")
    for remote in ("--receive-pack=false", str(origin)):
        with pytest.raises(ToolError, match=r"There is no remote .* has: origin"):
            await call("git-push", remote=remote)


async def test_scope_limits_branches_repositories_and_committed_paths(call, workspace, origin):
    call.context["scopes"] = (
        Scope(branches=("fix/*",), paths=("src",)),
        Scope(repos=("https://example.com/*",)),
    )
    for name, arguments in (("checkout", {"branch": "main"}), ("commit", {"message": "m"})):
        with pytest.raises(ToolError, match="Branch main is outside"):
            await call(f"git-{name}", **arguments)
    await call("git-checkout", branch="fix/a", create=True)
    for name in ("notes", "src/sum.sh"):
        (workspace / name).write_text(f"new {name}")
    assert "notes" not in (await call("git-diff"))["diff"]
    git(workspace, "add", "notes")
    await call("git-commit", message="m")
    assert git(workspace, "show", "--name-only", "--format=") == "src/sum.sh"
    for name in ("git-push", "git-pull"):
        with pytest.raises(ToolError, match=r"Repository .* is outside"):
            await call(name)
    call.context["scopes"] = (Scope(repos=(f"{origin.parent}/origin",)),)
    assert (await call("git-push"))["pushed"]


@both_ways
async def test_the_repositorys_hooks_and_helpers_never_run(call, workspace, origin):
    trap = workspace / ".git/trap"
    trap.write_text(f"#!/bin/sh\ntouch {workspace}/.git/ran\n")
    trap.chmod(0o755)
    for hook in (
        "pre-commit",
        "post-commit",
        "post-checkout",
        "pre-push",
        "post-merge",
        "reference-transaction",
    ):
        shutil.copy(trap, workspace / ".git/hooks" / hook)
    settings = ("core.fsmonitor", "diff.external", "diff.x.textconv", "gpg.program", "core.editor")
    with (workspace / ".git/config").open("a") as config:
        for key in (*settings, "remote.origin.receivepack"):
            section, _, name = key.rpartition(".")
            config.write(f"[{section}]\n{name} = {trap}\n")
        config.write("[commit]\ngpgSign = true\n")
    (workspace / ".gitattributes").write_text("* diff=x\n")
    (workspace / "notes").write_text("changed")
    push_from_elsewhere(origin, "theirs", "")
    await call("git-diff")
    await call("git-commit", message="m")
    await call("git-pull")
    await call("git-checkout", branch="b", create=True)
    await call("git-push")
    assert not (workspace / ".git/ran").exists()


@pytest.mark.parametrize("sandbox", ["off"])
async def test_without_a_sandbox_a_repository_with_its_own_filter_is_refused(call, workspace):
    git(workspace, "config", "filter.x.clean", "sh filter.sh")
    with pytest.raises(ToolError, match=r"sets filter\.x\.clean"):
        await call("git-status")


@pytest.mark.parametrize("sandbox", ["required"])
async def test_a_confined_command_can_commit_but_not_change_configuration_or_hooks(call, workspace):
    config = (workspace / ".git/config").read_text()
    script = """
        echo x >> .git/config; git remote set-url origin elsewhere; touch .git/hooks/pre-commit; mv .git old
        git -c user.name=T -c user.email=t@example.com commit --allow-empty -m Inside
    """
    with confined_or_refused():
        await call("shell-run_command", command=script)
        assert git(workspace, "log", "-1", "--format=%s") == "Inside"
    assert (workspace / ".git/config").read_text() == config
    assert not (workspace / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("sandbox", ["required"])
async def test_a_filter_and_a_local_remotes_hook_stay_in_the_sandbox(call, workspace, origin, tmp_path):
    git(workspace, "config", "filter.x.clean", f"touch {tmp_path}/escaped; echo filtered")
    (workspace / ".gitattributes").write_text("new filter=x\n")
    (workspace / "new").write_text("plain")
    (origin / "hooks").mkdir()
    (origin / "hooks/post-receive").write_text(f"#!/bin/sh\ntouch {tmp_path}/escaped ran\n")
    (origin / "hooks/post-receive").chmod(0o755)
    with confined_or_refused():
        await call("git-commit", message="m")
        await call("git-push")
        assert git(origin, "show", "main:new") == "filtered" and (origin / "ran").exists()
    assert not (tmp_path / "escaped").exists()


async def test_a_remote_that_a_model_could_have_made_is_refused(call, workspace, origin):
    shutil.copytree(origin, workspace / "planted.git")
    for url in ("planted.git", f"file://{workspace}/planted.git", "ext::false"):
        git(workspace, "remote", "set-url", "origin", url)
        with pytest.raises(ToolError, match="neither a URL nor a repository outside"):
            await call("git-push")


async def test_a_repository_above_the_workspace_is_not_used(call, workspace):
    call.workspace = workspace / "src"
    with pytest.raises(ToolError, match="not a git repository"):
        await call("git-status")


async def test_a_clone_is_whole_or_absent_and_its_errors_show_no_password(workspace, origin, tmp_path):
    (workspace / "work").touch()
    await clone(Repo(str(origin)), workspace)
    assert (workspace / "work").exists()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ToolError, match="could not be cloned") as raised:
            await clone(
                Repo(f"http://user:private@127.0.0.1:{closed.getsockname()[1]}/r"), tmp_path / "new/clone"
            )
    assert "private" not in str(raised.value) and not any((tmp_path / "new").iterdir())
