"""The git tools. Names from the model are checked before git sees them, so none can pass for an option."""

import re
from collections.abc import Iterator

from fleet.core.values import Json
from fleet.toolkit.function import FunctionTool
from fleet.toolkit.protocol import Tool, ToolContext, ToolError
from fleet.toolkit.sources import SandboxMode
from fleet.toolkit.workspace import in_scope, resolve
from fleet_tools.repository import Repository, check_scope

TRANSFER_SECONDS = 300

_NOT_A_BRANCH = re.compile(
    r"^$|^[-+/.]|^(HEAD|@)$|^refs/|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$"
)
_RUNS_NO_PROGRAM = ("--no-ext-diff", "--no-textconv")
_DIFF = ("diff", *_RUNS_NO_PROGRAM, "--no-color", "--ignore-submodules=dirty", "--submodule=short")
_CHANGED = (*_DIFF, "--name-only", "--no-renames", "-z")
_PATHS_ON_INPUT = ("--pathspec-from-file=-", "--pathspec-file-nul")
_CONFLICTS = ("DD", "AU", "UD", "UA", "DU", "AA", "UU")


def git_tools(sandbox: SandboxMode) -> list[Tool]:
    git = _Git(sandbox)
    return [
        FunctionTool(git.status, name="git-status", kind="read"),
        FunctionTool(git.diff, name="git-diff", kind="read"),
        FunctionTool(git.checkout, name="git-checkout", kind="write"),
        FunctionTool(git.commit, name="git-commit", kind="write"),
        FunctionTool(git.push, name="git-push", kind="write", timeout=TRANSFER_SECONDS),
        FunctionTool(git.pull, name="git-pull", kind="write", timeout=TRANSFER_SECONDS),
    ]


class _Git:
    def __init__(self, sandbox: SandboxMode) -> None:
        self._sandbox = sandbox

    async def status(self, context: ToolContext) -> Json:
        """Show the current branch, and which files are staged, modified, untracked or in conflict."""
        repository = await Repository.open(context, self._sandbox)
        files: dict[str, list[str]] = {"staged": [], "modified": [], "untracked": [], "conflicted": []}
        for code, path in await _changes(repository):
            for state in _states(code):
                files[state].append(path)
        return {"branch": await repository.branch(), "clean": not any(files.values()), **files}

    async def diff(self, context: ToolContext, staged: bool = False, file: str | None = None) -> Json:
        """Show the changes to tracked files that are not committed yet.

        Args:
            staged: Show the staged changes, in place of the unstaged ones.
            file: Only this file or folder.
        """
        repository = await Repository.open(context, self._sandbox)
        which = ["--cached"] if staged else []
        paths = [_relative(context, file)] if file else []
        changed = _split(await repository.git(*_CHANGED, *which, "--", *paths))
        visible = [path for path in changed if _allowed(context, path)]
        if visible != changed:
            paths = visible
        return {
            "diff": await repository.git(*_DIFF, *which, "--", *paths) if visible else "",
            "files": visible,
        }

    async def checkout(self, branch: str, context: ToolContext, create: bool = False) -> Json:
        """Switch to a branch.

        Args:
            branch: Its name.
            create: Make it, starting from the current commit.
        """
        _check_branch(context, branch)
        repository = await Repository.open(context, self._sandbox)
        if create:
            target = ["--no-track", "--create", branch]
        elif not await repository.commit_at(f"refs/heads/{branch}") and (
            start := await repository.commit_at(f"refs/remotes/origin/{branch}")
        ):
            target = ["--no-track", "--create", branch, start]
        else:
            target = ["--no-guess", branch]
        await repository.git("switch", "--quiet", *target)
        return {"branch": branch, "created": create}

    async def commit(self, message: str, context: ToolContext, files: list[str] | None = None) -> Json:
        """Stage changes and commit them on the current branch.

        Args:
            message: The commit message.
            files: The files or folders to commit. Leave it out to commit every change.
        """
        repository = await Repository.open(context, self._sandbox)
        branch = await _current_branch(repository)
        paths = [_relative(context, file) for file in files or ()]
        changes = await _changes(repository, *paths)
        if not changes:
            raise ToolError("There is nothing to commit.")
        committed = sorted({path for _, path in changes})
        # A merge is committed whole. Otherwise naming the paths leaves out whatever else is staged.
        merging = await repository.commit_at("MERGE_HEAD")
        if unstaged := [path for code, path in changes if code[1] != " "]:
            await repository.git("add", "--all", *_PATHS_ON_INPUT, stdin="\0".join(unstaged))
        only = () if merging else _PATHS_ON_INPUT
        await repository.git("commit", "--quiet", f"--message={message}", *only, stdin="\0".join(committed))
        commit = await repository.commit_at("HEAD")
        return {"committed": True, "commit": commit, "branch": branch, "message": message, "files": committed}

    async def push(self, context: ToolContext, remote: str = "origin", set_upstream: bool = False) -> Json:
        """Push the current branch to the remote's branch of the same name. It never forces.

        Args:
            remote: The name of a configured remote.
            set_upstream: Make the current branch track that one.
        """
        repository = await Repository.open(context, self._sandbox)
        target = repository.remote(remote, pushing=True)
        branch = await _current_branch(repository)
        if not (commit := await repository.commit_at("HEAD")):
            raise ToolError(f"Branch {branch} has no commits yet. Commit first.")
        moved = await repository.push(target, commit, branch)
        if set_upstream:
            await repository.set_upstream(branch, target)
        return {"pushed": True, "remote": remote, "branch": branch, "commit": commit, "up_to_date": not moved}

    async def pull(self, context: ToolContext, remote: str = "origin", branch: str | None = None) -> Json:
        """Fetch a branch and merge it into the current one.

        Args:
            remote: The name of a configured remote.
            branch: The remote's branch. The default has the current branch's name.
        """
        repository = await Repository.open(context, self._sandbox)
        source = repository.remote(remote, pushing=False)
        current = await _current_branch(repository)
        branch = _check_branch(context, branch) if branch else current
        before = await repository.commit_at("HEAD")
        await repository.git(
            "merge", "--quiet", "--no-edit", "--no-stat", await repository.fetch(source, branch)
        )
        commit = await repository.commit_at("HEAD")
        return {
            "pulled": True,
            "remote": remote,
            "branch": branch,
            "commit": commit,
            "updated": commit != before,
        }


def _check_branch(context: ToolContext, branch: str) -> str:
    if _NOT_A_BRANCH.search(branch):
        raise ToolError(f"{branch!r} is not a branch name. Use one such as fix/login-error.")
    check_scope("Branch", branch, [branch], (scope.branches for scope in context.scopes))
    return branch


async def _current_branch(repository: Repository) -> str:
    if not (branch := await repository.branch()):
        raise ToolError("No branch is checked out. Call git-checkout first.")
    return _check_branch(repository.context, branch)


async def _changes(repository: Repository, *paths: str) -> list[tuple[str, str]]:
    """The two-letter status and the path of each changed file that the run's scope allows."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    entries = _split(await repository.git("status", *options, "--", *paths))
    return [(entry[:2], entry[3:]) for entry in entries if _allowed(repository.context, entry[3:])]


def _states(code: str) -> Iterator[str]:
    if code == "??":
        yield "untracked"
    elif code in _CONFLICTS:
        yield "conflicted"
    else:
        yield from (
            state for state, letter in zip(("staged", "modified"), code, strict=True) if letter != " "
        )


def _relative(context: ToolContext, path: str) -> str:
    return str(resolve(context, path, listing=True).relative_to(context.workspace.resolve()))


def _allowed(context: ToolContext, path: str) -> bool:
    parts = path.split("/")
    return ".fleet" not in parts and in_scope(context.scopes, parts)


def _split(listing: str) -> list[str]:
    return listing.split("\0")[:-1]
