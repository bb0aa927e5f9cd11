"""A run's skills as its definition has them: for the model to read, and as files for its commands."""

import base64
import posixpath
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from fleet.core.decoding import decode
from fleet.core.excerpts import excerpt
from fleet.core.plans import SKILL_FILE, Agent, Skill
from fleet.core.state import RunState
from fleet.core.suggestions import first_few, nearest
from fleet.core.tools import READ_SKILL
from fleet.core.values import Json, to_json
from fleet.perform.context import Context
from fleet.toolkit.protocol import SKILLS_VARIABLE, ToolContext, ToolError

_MOST_LISTED = 100
_SHELL = "shell-run_command"


class SkillReader:
    spec = READ_SKILL

    def __init__(self, context: Context) -> None:
        self._skills = _skills_of(context.run)
        self._has_shell = context.run.plan.tool(_SHELL) is not None

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> str:
        name, asked = arguments["name"], arguments.get("path") or SKILL_FILE
        if name not in self._skills:
            raise ToolError(
                f"You have no skill {excerpt(name, 100)!r}. Yours are: {', '.join(self._skills)}."
            )
        skill, path = self._skills[name], posixpath.normpath(asked.replace("\\", "/"))
        if path in (SKILL_FILE, "."):
            return "\n\n".join([skill.texts[SKILL_FILE], *self._about_files(name, skill)])
        if path in _resources(skill):
            if (text := _as_text(_content(skill, path))) is None:
                raise ToolError(f"{path} is not text, so it cannot be read. {self._where(name)}".strip())
            return text or "The file is empty."
        if inside := [other for other in _resources(skill) if other.startswith(f"{path}/")]:
            return f"{path} is a folder, with: {first_few(inside, _MOST_LISTED)}."
        close, files = nearest(path, _resources(skill)), first_few(_resources(skill), _MOST_LISTED)
        hint = f"Did you mean {close}?" if close else f"Its files are: {files or 'none'}."
        raise ToolError(f"The skill {name} has no file {excerpt(asked, 200)!r}. {hint}")

    def _about_files(self, name: str, skill: Skill) -> list[str]:
        files = first_few(_resources(skill), _MOST_LISTED)
        listing = f"This skill's files, which {READ_SKILL.name} gives by path: {files}. {self._where(name)}"
        return [listing.strip()] if files else []

    def _where(self, name: str) -> str:
        where = f'Shell commands find its files, read-only, in "${SKILLS_VARIABLE}/{name}".'
        return where if self._has_shell else ""


def skills_folder(context: Context) -> Path | None:
    """Holds a folder for each of the run's skills. It is named for their content, so it is written once."""
    plan = context.run.plan
    if not (isinstance(plan, Agent) and plan.skills):
        return None
    cache = context.project.workspaces.root / ".skills"
    folder = cache / sha256(to_json(plan.skills).encode()).hexdigest()[:24]
    if not folder.is_dir():
        cache.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        cache.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, "skills")
            for name, skill in _skills_of(context.run).items():
                _write(skill, draft / name)
            with suppress(OSError):  # another worker got there first
                draft.rename(folder)
    return folder.resolve()


def _write(skill: Skill, folder: Path) -> None:
    for path in (*skill.texts, *skill.binaries):
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_content(skill, path))
        file.chmod(0o555 if path in skill.executables else 0o444)


def _content(skill: Skill, path: str) -> bytes:
    return skill.texts[path].encode() if path in skill.texts else base64.b64decode(skill.binaries[path])


def _as_text(data: bytes) -> str | None:
    try:
        text, _ = decode(data)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _skills_of(run: RunState) -> dict[str, Skill]:
    assert isinstance(run.plan, Agent)
    return {name: run.definition.skills[digest] for name, digest in run.plan.skills.items()}


def _resources(skill: Skill) -> list[str]:
    return sorted({*skill.texts, *skill.binaries} - {SKILL_FILE})
