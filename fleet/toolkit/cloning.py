"""Filling a workspace from a pipeline's `repo`."""

import shutil
import tempfile
from pathlib import Path

from fleet.core.plans import Repo
from fleet.toolkit.commands import run_command
from fleet.toolkit.protocol import OutcomeUnknown, ToolError
from fleet.toolkit.remotes import transfer_environment, without_credentials
from fleet.toolkit.threads import in_thread

CLONE_SECONDS = 600


async def clone(repo: Repo, into: Path) -> None:
    """Make `into` a clone, whole or not at all. If it is one already, leave it. Raises ToolError."""
    if (into / ".git").exists():
        return
    failure = f"{without_credentials(repo.url)} could not be cloned"
    into.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=f".{into.name}.", dir=into.parent))
    branch = [f"--branch={repo.branch}"] if repo.branch else []
    try:
        # Hard links would let a command in the workspace rewrite the objects of a local origin.
        options = ["--quiet", "--no-hardlinks", *branch]
        command = ["git", "clone", *options, "--", repo.url, str(staging.absolute())]
        done = await run_command(
            command, cwd=Path.cwd(), timeout_seconds=CLONE_SECONDS, env=transfer_environment()
        )
        if done.exit_code:
            raise ToolError(f"{failure}: {without_credentials(done.stderr.strip())}")
        staging.replace(into)
    except OutcomeUnknown:
        raise ToolError(f"{failure} within {CLONE_SECONDS} s.") from None
    except OSError as error:
        if not (into / ".git").exists():
            raise ToolError(f"{failure} into {into}: {error.strerror}.") from error
    finally:
        await in_thread(lambda: shutil.rmtree(staging, ignore_errors=True))
