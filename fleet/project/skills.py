"""Skills: Markdown that tells an agent how to do a kind of task, with the files beside it.

Inline, a skill's text is a section of the system prompt. On demand, the prompt has one line for each, and the
whole folder is frozen into the definition, so a run reads what it began with on whichever worker has it.
"""

import base64
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import yaml

from fleet.core.plans import SKILL_FILE, Skill
from fleet.core.tools import READ_SKILL
from fleet.core.values import to_json
from fleet.project.folder import Folder
from fleet.project.prompt import titled
from fleet.project.syntax import read_text

MAX_SKILL_BYTES = 8 * 1024 * 1024
MAX_SKILL_FILES = 1000

_ENDING = ".skill.md"
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_DESCRIPTION_LINE = re.compile(r"^description:[ \t]*(.+)", re.MULTILINE)
_DESCRIPTION_CHARACTERS = 1024
_GENERATED = ("__pycache__", "node_modules")
_INSTRUCTION = f"When a task fits one of these skills, first read it with {READ_SKILL.name}, and follow it."


@dataclass(frozen=True)
class SkillSource:
    name: str
    plugin: str | None
    text: str  # with any front matter
    home: Path | None  # its folder, unless it is a single file
    folder: Folder

    @property
    def section(self) -> str:
        return titled(f"Skill: {self.name}", self._body if self.home else self.text)

    @property
    def description(self) -> str:
        """Its front matter's, or else its first paragraph."""
        paragraphs = (text for text in re.split(r"\n\s*\n|^#.*$", self._body, flags=re.M) if text.strip())
        description = self._stated_description() or next(paragraphs, "")
        return " ".join(description.split())[:_DESCRIPTION_CHARACTERS]

    @property
    def has_resources(self) -> bool:
        return self.home is not None and any(p.name != SKILL_FILE for p in self.folder.contents(self.home))

    @cached_property
    def paths(self) -> list[Path]:
        """Every file and folder in it."""
        return [self.home, *self._below(self.home)] if self.home else []

    @cached_property
    def frozen(self) -> Skill:
        texts, binaries, executables = {SKILL_FILE: self._body.strip()}, {}, []
        for name, file in self._resources().items():
            try:
                data = file.read_bytes()
            except OSError as error:
                self.folder.report.add("error", file, None, f"This file cannot be read: {error.strerror}.")
                continue
            try:
                texts[name] = data.decode()
            except UnicodeDecodeError:
                binaries[name] = base64.b64encode(data).decode()
            if data.startswith(b"#!"):  # not its mode, which differs between machines
                executables.append(name)
        return Skill(texts, binaries, tuple(executables))

    @cached_property
    def digest(self) -> str:
        skill = self.frozen
        return sha256(to_json([skill.texts, skill.binaries]).encode()).hexdigest()[:24]

    @property
    def _body(self) -> str:
        return _FRONT_MATTER.sub("", self.text)

    def _stated_description(self) -> str:
        if not (front := _FRONT_MATTER.match(self.text)):
            return ""
        try:
            fields = yaml.load(front[1], yaml.BaseLoader)
        except yaml.YAMLError:  # published skills often have ": " in an unquoted description
            line = _DESCRIPTION_LINE.search(front[1])
            return line[1] if line else ""
        stated = fields.get("description") if isinstance(fields, dict) else None
        return stated if isinstance(stated, str) else ""

    def _resources(self) -> dict[str, Path]:
        if self.home is None:
            return {}
        files = {path.relative_to(self.home).as_posix(): path for path in self.paths if path.is_file()}
        files.pop(SKILL_FILE, None)
        if len(files) <= MAX_SKILL_FILES and sum(f.stat().st_size for f in files.values()) <= MAX_SKILL_BYTES:
            return files
        limit = f"{MAX_SKILL_FILES:,} files and {MAX_SKILL_BYTES >> 20} MiB"
        self.folder.report.add(
            "error", self.home, None, f"A skill that is read on demand has at most {limit}. Move some out."
        )
        return {}

    def _below(self, folder: Path) -> Iterator[Path]:
        assert self.home
        for path in self.folder.contents(folder):
            is_inside = Path(os.path.realpath(path)).is_relative_to(self.home.resolve())
            if not is_inside or (path.is_symlink() and path.is_dir()):
                problem = "This links to a folder, or out of the skill, and is left out. Copy it here."
                self.folder.report.add("warning", path, None, problem)
            elif path.name not in _GENERATED:
                yield path
                yield from self._below(path)


def read_skills(skills: Path, folder: Folder, plugin: str | None = None) -> dict[str, SkillSource]:
    found = {}
    for path in folder.contents(skills):
        if path.name.lower().endswith(_ENDING):
            name, file, home = path.name[: -len(_ENDING)], path, None
        elif any(file.name == SKILL_FILE for file in folder.contents(path)):
            name, file, home = path.name, path / SKILL_FILE, path
        else:
            continue
        found[name] = SkillSource(name, plugin, read_text(file, folder.report) or "", home, folder)
    return found


def by_name(skills: Sequence[SkillSource]) -> dict[str, SkillSource]:
    """As a model names them. A plugin's skill is PLUGIN:NAME if another has its name."""
    counts = Counter(skill.name for skill in skills)
    return {f"{s.plugin}:{s.name}" if s.plugin and counts[s.name] > 1 else s.name: s for s in skills}


def index(skills: dict[str, SkillSource]) -> str:
    """The section of a system prompt that stands for skills that are read on demand."""
    lines = "\n".join(f"- {name}: {skill.description}".removesuffix(": ") for name, skill in skills.items())
    return titled("Skills", f"{_INSTRUCTION}\n\n{lines}") if skills else ""
