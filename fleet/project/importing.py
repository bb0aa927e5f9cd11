"""Importing a project's Python under a private package, leaving `sys.path` alone.

The project's modules get their own `import` statement, which looks among installed packages first and
then in the project. So `tools/email.py` shadows nothing, and two projects can each have a `settings.py`.
"""

import builtins
import importlib
import importlib.util
import itertools
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from fleet.errors import FleetError
from fleet.project.folder import Folder

_ALWAYS_THE_USERS = ("tools", "tasks")
_MENTIONS_FLEET = re.compile(rb"\bfleet\b")
_USES_A_DECORATOR = re.compile(rb"(?:@[\w.]*|\bfleet\b.*)\b(?:tool|rule|validator|detector|arguments|hook)\b")
_DECLARES = re.compile(rb"\b(?:fleet\.|from fleet import (?:\([^)]*|.*)\b)(?:Agent|Pipeline)\b")
_numbers = itertools.count(1)


class ProjectCode:
    """The finder of one project's modules."""

    def __init__(self, root: Path, tools_dir: Path) -> None:
        self.files: list[str] = []  # of the modules imported so far
        self._root = root
        self._tools_dir = tools_dir
        self._package = f"_fleet_project_{next(_numbers)}"
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._homes: dict[str, str | None] = {}

    def scan(self, folder: Folder) -> Iterator[tuple[Path, ModuleType | None]]:
        """Import the files in tools/ that are written for Fleet. Any other may be a script that acts."""
        report = folder.report
        for file in folder.contents(self._tools_dir):
            if file.suffix != ".py" or file.name.startswith("_"):
                continue
            try:
                source = file.read_bytes().replace(b"\0", b"")
                if _DECLARES.search(source) or (
                    _MENTIONS_FLEET.search(source) and _USES_A_DECORATOR.search(source)
                ):
                    yield file, self._load(file)
                else:
                    message = "This file uses neither @fleet.tool nor another of Fleet's decorators"
                    report.add("note", file, None, f"{message}, so it runs only if another imports it.")
            except (Exception, SystemExit) as error:
                report.add("error", *self._explain(error, file))
                yield file, None

    def close(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
        for name in sys.modules.copy():  # another thread may be importing
            if name.partition(".")[0] == self._package:
                del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != self._package:
            return None
        if name == self._package:
            return _package_spec(name, self._root)
        if name == f"{self._package}.tools":
            return _package_spec(name, self._tools_dir, self._root / "tools")
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            self.files.append(spec.loader.path)
            spec.loader = _Loader(name, spec.loader.path, self._builtins)
        return spec

    def _load(self, file: Path) -> ModuleType:
        if "." in file.stem:
            raise FleetError("Python cannot import a file with a dot in its name. Rename it.")
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            importlib.invalidate_caches()
            self._defer_init(importlib.import_module(f"{self._package}.tools"))
        with redirect_stdout(sys.stderr):  # standard output is for results
            return importlib.import_module(f"{self._package}.tools.{file.stem}")

    def _defer_init(self, package: ModuleType) -> None:
        """tools/ may be the user's own package, so its __init__.py runs only if a name is asked of it."""
        candidates = (folder / "__init__.py" for folder in (self._tools_dir, self._root / "tools"))
        init = next((file for file in candidates if file.is_file()), None)

        def attribute(name: str) -> object:
            if name.startswith("__") and name != "__all__":
                raise AttributeError(name)
            del vars(package)["__getattr__"]
            _Loader(package.__name__, str(init), self._builtins).exec_module(package)
            return getattr(package, name)

        if init:
            vars(package)["__getattr__"] = attribute

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level == 0 and top not in self._homes:
            self._homes[top] = self._home_of(top)
        home = None if level else self._homes[top]
        if home is None:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{home}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{home}.{top}"]

    def _home_of(self, top: str) -> str | None:
        """The private package that holds this top-level module, unless it is an installed one."""
        if top == "tools":
            return self._package
        if top not in _ALWAYS_THE_USERS and (top in sys.modules or importlib.util.find_spec(top)):
            return None
        for home, folder in ((f"{self._package}.tools", self._tools_dir), (self._package, self._root)):
            if PathFinder.find_spec(top, [str(folder)]):
                return home
        return None

    def _explain(self, error: BaseException, file: Path) -> tuple[Path, int | None, str]:
        """The deepest line of the user's own code that led to the error."""
        line = None
        for frame, number in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__builtins__") is self._builtins:
                file, line = Path(frame.f_code.co_filename), number
        cause = f"{type(error).__name__}: {error}".replace(f"{self._package}.", "")
        remedy = "Fix it, or start the file's name with _ if it holds nothing for Fleet."
        match error:
            case FleetError():
                return file, line, str(error)
            case SyntaxError(filename=str(name)) if Path(name).is_file():
                file, line, cause = Path(name), error.lineno, f"{type(error).__name__}: {error.msg}"
            case ModuleNotFoundError():
                remedy = "Install it in the Python environment that runs Fleet."
            case SystemExit():
                remedy = 'Move what runs as a script under `if __name__ == "__main__":`.'
        return file, line, f"This file cannot be imported: {cause.rstrip('.')}. {remedy}"


def _package_spec(name: str, *folders: Path) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder) for folder in dict.fromkeys(folders)]
    return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, project_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = project_builtins

    def get_code(self, fullname: str) -> CodeType:
        """Always from the source: cached bytecode misses an edit made within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
