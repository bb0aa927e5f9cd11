from itertools import count
from textwrap import dedent

import pytest

from fleet.project.loading import check_project, load_project


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def write(tmp_path):
    """Makes a new folder from {path: text or bytes}. Line 1 is the first line with text on it."""
    numbers = count()

    def write(files):
        root = tmp_path / f"project-{next(numbers)}"
        root.mkdir()
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
            (root / name).write_bytes(data)
        return root

    return write


@pytest.fixture
def load(write):
    projects = []

    def load(files):
        projects.append(load_project(write(files)))
        return projects[-1]

    yield load
    for project in projects:
        project.code.close()


@pytest.fixture
def check(write):
    """The problems of one severity, as `fleet check` prints them."""

    def check(files, severity="error"):
        project, problems = check_project(write(files))
        project.code.close()
        return [str(problem) for problem in problems if problem.severity == severity]

    return check
