"""Declarations become the files that would say the same, and the code that those files would name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from fleet.core.json_text import MAX_NESTING
from fleet.errors import Refused
from fleet.project.declarations import Agent, Declaration
from fleet.project.nodes import Node, open_tree
from fleet.project.outputs import contract_keys
from fleet.project.problems import ProblemLog
from fleet.project.syntax import YamlTree
from fleet.toolkit.extensions import Function, name_of
from fleet.toolkit.function import FunctionTool
from fleet.toolkit.protocol import Tool

_TOOL_KEYS = ("tools", "approval_for", "required", "required_tools", "counted_tools", "required_tool_groups")


@dataclass(frozen=True, slots=True)
class _Document:
    file: Path
    tree: YamlTree
    content: object  # what it was made from, to tell a repeat from a clash


@dataclass(slots=True)
class Documents:
    report: ProblemLog
    tools: dict[str, Tool] = field(default_factory=dict)
    rules: dict[str, Function] = field(default_factory=dict)
    validators: dict[str, Function] = field(default_factory=dict)
    api_keys: dict[str, str] = field(default_factory=dict, repr=False)  # by the agent's name
    _written: dict[tuple[str, str], _Document] = field(default_factory=dict)

    def code_names(self) -> list[str]:
        """What they hold that a definition cannot carry to a worker."""
        return code_names(self.tools, self.rules, self.validators, self.api_keys)

    def names(self, kind: str) -> list[str]:
        return [name for of_kind, name in self._written if of_kind == kind]

    def open(self, kind: str, name: str) -> Node:
        document = self._written[kind, name]
        return open_tree(document.tree, document.file, self.report)

    def add(self, declared: Declaration) -> None:
        """With all that it holds. A mistake is reported at the line that declares it."""
        known = self._written.get((declared.kind, declared.name))
        if known and known.content is declared:
            return
        try:
            keys = dict(declared.keys)
            if api_key := keys.pop("api_key", None):
                if "base_url" not in keys:
                    raise Refused("api_key is for a base_url. Put a provider's own key in its variable.")
                self.api_keys[declared.name] = api_key
            self._write(declared, declared.kind, declared.name, _with_contract(keys, declared.name), declared)
        except Refused as error:
            self.report.add("error", *declared.place, str(error))

    def _write(self, owner: Declaration, kind: str, name: str, keys: object, content: object) -> None:
        document = _Document(owner.place[0], self._tree(owner, keys, "", 0), content)
        if self._written.setdefault((kind, name), document).content != content:
            raise Refused(f'Two {kind}s are named "{name}". Rename one.')

    def _tree(self, owner: Declaration, given: object, key: str, depth: int) -> YamlTree:
        """`key` is the nearest one above the value, which says what a function or a declaration is there."""
        line = owner.place[1]
        if depth > MAX_NESTING:
            raise Refused(f"Values are nested more than {MAX_NESTING} levels deep. Flatten them.")
        match given := self._as_written(owner, given, key):
            case None | bool():
                return YamlTree(line, "null" if given is None else str(given), plain=True)
            case str():
                return YamlTree(line, str.__str__(given))
            case PathLike():
                return YamlTree(line, str(given))
            case Real() | Decimal():
                return YamlTree(line, str(given), plain=True)
            case Mapping():
                entries = {}
                for name, item in given.items():
                    is_data = "json_schema" in (key, name)  # where no key means anything to Fleet
                    name = str(self._as_written(owner, name, key))
                    entries[name] = self._tree(owner, item, "json_schema" if is_data else name, depth + 1)
                return YamlTree(line, entries)
            case list() | tuple():
                return YamlTree(line, [self._tree(owner, item, key, depth + 1) for item in given])
        raise Refused(
            f"{key} holds a value of type {type(given).__name__}. Give text, a number, a list or a dict."
        )

    def _as_written(self, owner: Declaration, given: Any, key: str) -> object:
        """Keeps whatever a file could only name, and gives the words that name it."""
        if isinstance(given, Declaration):
            self.add(given)
            if key == "stages" and isinstance(given, Agent):
                return {"name": given.name, "agent": given.name}
            return {"call": given.name} if key == "stages" else given.name
        if key == "stages" and isinstance(given, Mapping):
            return _with_contract(given, f"{owner.name}-{given.get('name')}")
        if key == "contract" and isinstance(given, Mapping):
            self._write(owner, "contract", str(given["name"]), given, given)
            return given["name"]
        if key in _TOOL_KEYS and (callable(given) or hasattr(given, "spec")):
            tool = given if hasattr(given, "spec") else FunctionTool(given)
            return _keep("tools", self.tools, tool.spec.name, tool)
        if key == "rules" and callable(given):
            return _keep("rules", self.rules, name_of(given), given)
        if key == "validators" and callable(given):
            return {"python": _keep("validators", self.validators, name_of(given), given)}
        return given


def _with_contract(keys: Mapping[str, Any], usual_name: str) -> Mapping[str, Any]:
    """An agent's or a stage's keys, with `output` folded into a contract that has a name."""
    contract = keys.get("contract")
    if keys.get("output") is None:
        return (
            {**keys, "contract": {"name": usual_name, **contract}} if isinstance(contract, Mapping) else keys
        )
    if contract is not None and (not isinstance(contract, Mapping) or "json_schema" in contract):
        raise Refused(
            "output and contract both say what the answer is. Keep one, or give the other checks as a dict."
        )
    own, contract = contract_keys(keys["output"]), contract or {}
    validators = [*own.get("validators", ()), *contract.get("validators", ())]
    whole = {"name": usual_name, **own, **contract, "validators": validators}
    return {**{key: given for key, given in keys.items() if key != "output"}, "contract": whole}


def _keep(kind: str, kept: dict[str, Any], name: str, code: object) -> str:
    if not is_same_code(kept.setdefault(name, code), code):
        raise Refused(f"Two {kind} are named {name}. Give each function a name of its own.")
    return name


def is_same_code(one: object, other: object) -> bool:
    """A plain function is made into a tool anew wherever it is listed."""
    if isinstance(one, FunctionTool) and isinstance(other, FunctionTool):
        return (one.function, one.spec) == (other.function, other.spec)
    return one == other


def code_names(
    tools: Iterable[str], rules: Iterable[str], validators: Iterable[str], keyed_agents: Iterable[str]
) -> list[str]:
    kinds = {"tool": tools, "rule": rules, "validator": validators, "api_key of agent": keyed_agents}
    return [f"{kind} {name}" for kind, names in kinds.items() for name in sorted(names)]


def documents_of(declarations: Iterable[Declaration], report: ProblemLog) -> Documents:
    documents = Documents(report)
    for declared in declarations:
        documents.add(declared)
    return documents
