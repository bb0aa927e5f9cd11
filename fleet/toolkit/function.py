"""`@fleet.tool`: a Python function as a tool, which stays callable as the function that it was."""

import inspect
from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from fleet.core.plans import ToolSpec
from fleet.core.validation import checked
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.toolkit import names
from fleet.toolkit.extensions import name_of
from fleet.toolkit.options import ToolOptions
from fleet.toolkit.protocol import Delegation, ToolContext, ToolError
from fleet.toolkit.results import as_json
from fleet.toolkit.signature import ToolSignature
from fleet.toolkit.threads import call_function
from fleet.toolkit.user_code import call_user_code

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Generic[P, R]):
    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            raise Refused(f"@fleet.tool takes options by name, such as @fleet.tool(name={function!r}).")
        update_wrapper(self, function)
        name = names.checked(options.get("name", name_of(function)))
        read = checked(
            ToolOptions, options, "@fleet.tool", lambda problem: Refused(f"Tool {name}: {problem}")
        )
        timeout = options.get("timeout", 60)  # a number stays as it was written, for the definition's hash
        self.function = function
        self._signature = ToolSignature(name, function)
        self._run = self._run_async if inspect.iscoroutinefunction(function) else self._run_blocking
        self._is_built_in = str(getattr(function, "__module__", "")).startswith("fleet_tools.")
        self.spec = ToolSpec(
            name=name,
            description=options.get("description", self._signature.description),
            parameters=self._signature.schema,
            kind=options.get("kind"),
            repeatable=options.get("repeatable", False),
            on_unknown=options.get("on_unknown"),
            approval=options.get("approval", False),
            timeout_seconds=read["timeout"] if isinstance(timeout, str) else timeout,
            dedupe=_dedupe(options.get("dedupe")),
            rpm=options.get("rpm"),
            max_concurrency=options.get("max_concurrency"),
            sensitive=_names(options.get("sensitive", ())),
            secrets=_names(options.get("secrets", ())),
            restore=options.get("restore", True),
        )
        if not self._signature.takes_any_name:
            _check_argument_names(self.spec)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.spec.name}>"

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> Json | Delegation:
        if self._is_built_in:
            return await call_function(self._run, arguments, context)
        return await call_user_code(self._run, arguments, context, wraps=self.function)

    def _run_blocking(self, arguments: dict[str, Json], context: ToolContext) -> Any:
        result = self._invoke(arguments, context)
        return self._awaited(result) if inspect.isawaitable(result) else self._as_json(result)

    async def _run_async(self, arguments: dict[str, Json], context: ToolContext) -> Json | Delegation:
        return await self._awaited(self._invoke(arguments, context))

    def _invoke(self, arguments: dict[str, Json], context: ToolContext) -> Any:
        args, kwargs = self._signature.bind(arguments, context)
        return self.function(*args, **kwargs)

    async def _awaited(self, result: Any) -> Json | Delegation:
        return self._as_json(await result)

    def _as_json(self, result: object) -> Json | Delegation:
        if result is None or type(result) is str or isinstance(result, Delegation):
            return result
        try:
            return as_json(result)
        except (ValueError, TypeError, RecursionError) as error:
            raise ToolError(f"{self.spec.name} ran, but what it returned is not JSON: {error}") from error


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a sync or async function a tool. Its signature is the schema, its docstring the description.

    Args:
        name: Replaces the function's name.
        description: Replaces the docstring.
        kind: "read", "write" or "verify". Reads run together, and again after a crash.
        repeatable: A second try with the same idempotency key does no harm.
        on_unknown: "ask", "tell_model" or "fail", when a call may or may not have had its effect.
        approval: A person must approve each call.
        timeout: Seconds, a time such as "15m", or None for no limit. The default is 60.
        dedupe: Arguments whose repetition returns the recorded result. True means all of them.
        rpm: Calls a minute, across the fleet.
        max_concurrency: Calls at once, across the fleet.
        sensitive: Arguments to keep out of logs, events and spans.
        secrets: Environment variables to pass in `ToolContext.secrets`.
        restore: Whether masked personal data is put back into the arguments.
    """
    if function is None:
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _dedupe(given: bool | Iterable[str] | None) -> tuple[str, ...] | None:
    """None for no check, and no names for all of the arguments."""
    if given is None or given is False:
        return None
    return () if given is True else _names(given)


def _check_argument_names(spec: ToolSpec) -> None:
    parameters = spec.parameters["properties"]
    for option, listed in (("dedupe", spec.dedupe or ()), ("sensitive", spec.sensitive)):
        for name in listed:
            if name not in parameters:
                raise Refused(
                    f"Tool {spec.name}: {option} names {name!r}, which is not one of its parameters "
                    f"({', '.join(parameters) or 'it has none'})."
                )
