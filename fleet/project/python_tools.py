"""tools/*.py: the tools, extensions and declarations that a project's modules hold."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from fleet.core.plans import ToolSpec
from fleet.errors import Refused
from fleet.project.catalog import Catalog
from fleet.project.declarations import Declaration
from fleet.project.documents import is_same_code
from fleet.project.importing import ProjectCode
from fleet.project.tool_files import require_variables
from fleet.toolkit.extensions import mark_of, name_of

_FUNCTION_NAME = re.compile(r"\bdef\s+(\w+)")


def read_python_tools(code: ProjectCode, catalog: Catalog) -> None:
    report, modules = catalog.folder.report, dict(code.scan(catalog.folder))
    tools = {module.__name__: list(_tools_in(module)) for module in modules.values() if module}
    for file, module in modules.items():
        if module is None:
            with suppress(OSError):
                functions = _FUNCTION_NAME.findall(file.read_text(errors="replace"))
                catalog.toolbox.broken.update((file.stem, *functions))
            continue
        for tool in tools[module.__name__]:
            # A tool that this file only imports belongs to the file that defines it.
            home = getattr(tool, "__module__", "")
            if home != module.__name__ and tool in tools.get(home, ()):
                continue
            try:
                catalog.toolbox.registry.add(tool, file.stem)
            except Refused as error:
                report.add("error", file, _line_of(tool, file), str(error))
            if reason := require_variables(tool.spec, catalog):
                report.add("note", file, _line_of(tool, file), reason)
        _collect_extensions(file, module, catalog)
        for candidate in list(vars(module).values()):
            if issubclass(type(candidate), Declaration):  # isinstance would touch a lazy proxy
                catalog.declared.add(candidate)
    _add_declared_code(catalog)


def _add_declared_code(catalog: Catalog) -> None:
    """A function that a declaration lists needs no decorator."""
    declared, registry, extensions = catalog.declared, catalog.toolbox.registry, catalog.extensions
    own = {spec.name for spec in registry.specs()}
    for name, tool in declared.tools.items():
        if name not in own:
            registry.add(tool)
            require_variables(tool.spec, catalog)
    pairs = [
        *((name, registry.get(name), tool) for name, tool in declared.tools.items()),
        *((name, extensions.rules.setdefault(name, rule), rule) for name, rule in declared.rules.items()),
        *((name, extensions.validators.setdefault(name, f), f) for name, f in declared.validators.items()),
    ]
    for name, found, listed in pairs:
        if not is_same_code(found, listed):
            message = f'Two different functions are named "{name}", and an agent lists one. Rename it.'
            catalog.folder.report.add("error", catalog.folder.config_dir / "tools", None, message)


def _tools_in(module: ModuleType) -> Iterator[Any]:
    for candidate in list(vars(module).values()):
        with suppress(Exception):  # a lazy proxy, such as a web framework's request, raises when touched
            if not isinstance(candidate, type) and isinstance(getattr(candidate, "spec", None), ToolSpec):
                yield candidate


def _collect_extensions(file: Path, module: ModuleType, catalog: Catalog) -> None:
    for candidate in list(vars(module).values()):
        with suppress(Exception):  # a lazy proxy, as above
            if not catalog.extensions.add(candidate):
                name, kind = name_of(candidate), mark_of(candidate)
                message = f'Another file in tools/ also has "{name}" among its {kind}. Rename one.'
                catalog.folder.report.add("error", file, _line_of(candidate, file), message)


def _line_of(function: Any, file: Path) -> int | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_firstlineno if code and code.co_filename == str(file) else None
