"""Decorators that mark users' Python code, other than tools, for a project to find."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from fleet.errors import Refused

F = TypeVar("F", bound=Callable[..., Any])
Function: TypeAlias = Callable[..., Any]
HookPoint: TypeAlias = Literal[
    "before_model", "before_tool", "after_tool", "tool_start", "tool_end", "thinking", "progress", "tokens"
]

_MARK = "__fleet_extension__"


def _marked(function: F, kind: str) -> F:
    setattr(function, _MARK, kind)
    return function


def rule(function: F) -> F:
    """Mark a continuation rule, which an agent lists under `rules`."""
    return _marked(function, "rules")


def validator(function: F) -> F:
    """Mark a check of an output, which a contract lists under `validators`. It returns the errors."""
    return _marked(function, "validators")


def detector(function: F) -> F:
    """Mark a finder of personal data, which config.yaml lists under `privacy.detectors`."""
    return _marked(function, "detectors")


def arguments(function: F) -> F:
    """Mark a function of (input, results) that computes the arguments of a sequence's step."""
    return _marked(function, "arguments")


def hook(point: HookPoint) -> Callable[[F], F]:
    """Mark a function to be called at that point of every run."""
    if point not in get_args(HookPoint):
        raise Refused(f"There is no hook point {point!r}. Use one of: {', '.join(get_args(HookPoint))}.")
    return lambda function: _marked(function, point)


@dataclass(slots=True)
class Extensions:
    rules: dict[str, Function] = field(default_factory=dict)
    validators: dict[str, Function] = field(default_factory=dict)
    detectors: dict[str, Function] = field(default_factory=dict)
    arguments: dict[str, Function] = field(default_factory=dict)
    hooks: dict[str, list[Function]] = field(default_factory=dict)

    def collect(self, candidates: Iterable[object]) -> None:
        """Keep those that carry a mark, such as among a module's globals."""
        for candidate in candidates:
            kind = getattr(candidate, _MARK, None) if callable(candidate) else None
            if not isinstance(kind, str) or not callable(candidate):
                continue
            if kind not in get_args(HookPoint):
                getattr(self, kind)[getattr(candidate, "__name__", type(candidate).__name__)] = candidate
            elif candidate not in self.hooks.setdefault(kind, []):
                self.hooks[kind].append(candidate)
