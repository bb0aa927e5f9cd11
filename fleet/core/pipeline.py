"""A pipeline keeps no cursor. Each time it wakes, it walks its stages from the top over the children
that have ended, the answers and the timers, and stops at the first thing still to be done.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

from fleet.core import children, redefining, templates, waits
from fleet.core.actions import ALL_AT_ONCE, Action, Append, Finish, Pace, Park
from fleet.core.events import Asked, ChildEnded, Submitted, TimerSet
from fleet.core.excerpts import excerpt
from fleet.core.jobs import Job
from fleet.core.json_text import parse_json_or
from fleet.core.lineage import Briefing, ToolNote
from fleet.core.plans import Ask, Group, Map, Member, Pipeline, PipelineCall, Stage, Target, Wait
from fleet.core.state import COMPLETED, EarlierChild, Ending, PipelineState
from fleet.core.status import Failure
from fleet.core.values import Json, to_json, without_keys


class _Stop(Exception):
    """The walk can go no further, and this is what to do."""

    def __init__(self, action: Action) -> None:
        self.action = action


class _Rejection(_Stop):
    """It ends the pipeline, unless a group has another pass left."""

    def __init__(
        self, action: Action, why: str | None, output: Json, notes: tuple[ToolNote, ...] = ()
    ) -> None:
        super().__init__(action)
        self.why, self.output, self.notes = why, output, notes


def decide_pipeline(run: PipelineState, now_ms: int) -> Action:
    return _Walk(run, now_ms).to_the_end()


def reopen(run: PipelineState, now_ms: int) -> None:
    """A retry undoes only the entry at which the walk stops: its failed children, or its unanswered question."""
    run.ending = run.result = None
    walk = _Walk(run, now_ms)
    walk.to_the_end()
    failed = (ended.child for ended in walk.last_endings if not ended.result.ok)
    run.family.to_retry = sorted({*run.family.to_retry, *failed})
    if walk.unanswered:
        run.questions.pop(walk.unanswered, None)


def set_children_aside(run: PipelineState, now_ms: int) -> None:
    """Before the definition changes, note what each child was started for, so that the new walk can keep it."""
    started: dict[str, list[EarlierChild]] = {}
    _Walk(run, now_ms, started).to_the_end()
    run.earlier |= started
    run.family.fan_outs.clear()


def input_of(job: Job, pipeline: Pipeline) -> Json:
    """The job's input, with the defaults of the pipeline's schema if it has one."""
    given = job.messages[-1].text if job.messages else job.input
    if not pipeline.inputs:
        return given
    if isinstance(given, str | None):
        given = parse_json_or(given or "{}", given)
    if not isinstance(given, dict):
        return given
    absent = (f for f in pipeline.inputs if given.get(f.name) is None)
    return given | {f.name: f.default for f in absent if f.default is not None}


def input_problem(job: Job, pipeline: Pipeline) -> str | None:
    given = input_of(job, pipeline)
    for f in pipeline.inputs:
        if not isinstance(given, dict):
            return (
                f"The input must be an object with the fields {', '.join(f.name for f in pipeline.inputs)}."
            )
        if f.required and given.get(f.name) in (None, ""):
            return f"The input lacks the required field {f.name}."
        if f.type == "array" and not isinstance(given.get(f.name), list | None):
            return f"The input's {f.name} must be a list."
    return None


@dataclass
class _Walk:
    run: PipelineState
    now_ms: int
    started: dict[str, list[EarlierChild]] | None = None  # if given, collects the children passed
    outputs: dict[str, Json] = field(default_factory=dict)  # by stage, the latest last
    tool_results: dict[str, tuple[ToolNote, ...]] = field(default_factory=dict)
    previous: str | None = None  # the stage that the next one follows
    last_output: Json = None  # of the last stage that succeeded
    pipelines_started: int = 0
    newest_child: int = 0  # of those that it has passed
    warnings: list[str] = field(default_factory=list)
    last_endings: list[ChildEnded] = field(default_factory=list)  # of the entry that it has come to
    unanswered: str | None = None  # that entry's key, if it is a question with no answer
    keeps_earlier: bool = True  # children from before a new definition may stand for those that it wants

    def __post_init__(self) -> None:
        self.input = input_of(self.run.job, self.run.plan)
        self.outputs.update(self.run.lineage.briefing.outputs)  # empty unless the plan `is_part`

    @property
    def names(self) -> dict[str, Json]:
        return {"input": self.input, "stages": {name: {"output": out} for name, out in self.outputs.items()}}

    def to_the_end(self) -> Action:
        try:
            for entry in self.run.plan.stages:
                self.keeps_earlier = True
                if isinstance(entry, Group):
                    self._parallel(entry) if entry.parallel else self._sequential(entry)
                else:
                    self._enter(entry, entry.name)
        except _Stop as stop:
            return stop.action
        return Finish(COMPLETED, (self.last_output,), tuple(self.warnings))

    def _enter(self, entry: Member, key: str, feedback: str | None = None) -> None:
        """`key` names the entry within the run: in a group, each pass has its own."""
        if not self._wanted(entry):
            return
        self.last_endings, self.unanswered = [], None
        match entry:
            case Stage():
                [ended] = self._fan_out(key, 1, lambda _: self._stage_child(entry, feedback))
                self._require(entry.name, ended)
            case Map():
                self._map(entry, key)
            case PipelineCall():
                self._call(entry, key)
            case Ask():
                self._ask(entry, key)
            case Wait():
                self._wait(entry, key)

    def _wanted(self, entry: Member) -> bool:
        return entry.condition is None or templates.holds(entry.condition, self.names)

    def _sequential(self, group: Group) -> None:
        feedback, before = None, self.previous
        for iteration in range(1, group.max_iterations + 1):
            self.previous = before  # or a second pass would lose what the first was working from
            try:
                for entry in group.stages:
                    self._enter(entry, f"{group.name}/{iteration}/{entry.name}", feedback)
                return
            except _Rejection as rejection:
                if entry is not group.stages[-1] or iteration == group.max_iterations:
                    raise
                feedback = f"Stage {entry.name} sent pass {iteration} back. {rejection.why or ''}"
                self._note(entry.name, rejection.output, rejection.notes)

    def _parallel(self, group: Group) -> None:
        stages = [stage for stage in group.stages if isinstance(stage, Stage) and self._wanted(stage)]
        pace = Pace(on_failure="cancel_the_rest" if group.fail_fast else None)
        endings = self._fan_out(group.name, len(stages), lambda n: self._stage_child(stages[n], None), pace)
        for stage, ended in sorted(zip(stages, endings, strict=False), key=lambda p: _was_cancelled(p[1])):
            self._require(stage.name, ended)

    def _call(self, call: PipelineCall, key: str) -> None:
        self._allow(call.name, 1)
        given = self.input if call.input is None else templates.render(call.input, self.names)
        [ended] = self._fan_out(key, 1, lambda _: self._pipeline_child(call.name, call.calls, given))
        if ended.result.ok or not call.continue_on_failure:
            self._require(call.name, ended)
        else:
            self.outputs.pop(call.name, None)  # an earlier pass's
            self.warnings.append(f"The pipeline went on without stage {call.name}: {children.cause(ended)}")

    def _map(self, entry: Map, key: str) -> None:
        names = self.names
        items = templates.lookup(names, entry.over)
        if not isinstance(items, list):
            found = "nothing" if items is templates.MISSING else excerpt(to_json(items), 80)
            raise self._failure("error", f"Map {entry.name} needs a list at {entry.over}, and found {found}.")
        self._allow(entry.name, len(items))

        def child(index: int) -> Submitted:
            given = item = items[index]
            if entry.input is not None:
                given = templates.render(entry.input, {**names, "item": item, "index": index})
            elif entry.item_name:
                given = {entry.item_name: item}
            return self._pipeline_child(entry.name, entry.pipeline, given, reusable=entry.resume)

        pace = Pace(entry.concurrency, "launch_no_more" if entry.fail_fast else None)
        endings = self._fan_out(key, len(items), child, pace)
        failures = [index for index, ended in enumerate(endings) if not ended.result.ok]
        if failures and (entry.fail_fast or len(failures) == len(items)):
            index = min(failures, key=lambda index: _was_cancelled(endings[index]))
            self._require(f"{entry.name}, item {index}", endings[index])
        if failures:
            self.warnings.append(
                f"Map {entry.name} went on without {len(failures):,} of its {len(items):,} items."
            )
        self._keep(entry.name, _map_output(endings))

    def _ask(self, ask: Ask, key: str) -> None:
        text = templates.render_text(ask.question, self.names)
        if not text.strip():
            raise self._failure("error", f"Stage {ask.name} has nothing to ask: its question is empty.")
        shown = {"question": text} | ({"choices": list(ask.choices)} if ask.choices else {})
        question, self.unanswered = self.run.questions.get(key), key
        if question is None or question.asked.arguments != shown or self._is_outdated(key):
            timeout_ms = None if ask.timeout_seconds is None else round(ask.timeout_seconds * 1000)
            raise _Stop(Append(Asked(None, "waiting_answer", "ask_user", shown, timeout_ms, stage=key)))
        decision = self.run.decisions.get(question.position)
        if decision is None:
            raise _Stop(waits.await_decision(question, self.now_ms))
        if decision.result is not None:
            answer = decision.result[0]
        elif decision.by != waits.TIMEOUT:
            error = f"Stage {ask.name}: {decision.by} rejected it. {decision.note or ''}".rstrip()
            raise _Rejection(self._failure("output_rejected", error).action, decision.note, decision.note)
        elif (answer := ask.default) is None:
            raise self._failure("error", f"Stage {ask.name}: nobody answered in time.")
        else:
            self.warnings.append(f"Nobody answered stage {ask.name} in time, so its default was used.")
        self.unanswered = None
        self._keep(ask.name, answer)

    def _wait(self, wait: Wait, key: str) -> None:
        if key not in self.run.timers or self._is_outdated(key):
            time = templates.render_text(wait.time, self.names)
            try:
                raise _Stop(Append(TimerSet(key, waits.end_of_wait(time, self.now_ms))))
            except ValueError as wanted:
                error = f"Stage {wait.name} needs {wanted}, and found {excerpt(to_json(time), 80)}."
                raise self._failure("error", error) from None
        if max(self.now_ms, self.run.latest_ms) < self.run.timers[key]:
            raise _Stop(Park("waiting_timer", self.run.timers[key]))

    def _is_outdated(self, key: str) -> bool:
        """Under a new definition, work before a question or a timer may have been done again since."""
        return self.newest_child > self.run.children_before[key]

    def _allow(self, name: str, count: int) -> None:
        if count and (refusal := children.refusal(self.run, count, self.pipelines_started)):
            raise self._failure("error", f"Stage {name}: {refusal}")
        self.pipelines_started += count

    def _fan_out(
        self, key: str, total: int, child: Callable[[int], Submitted], pace: Pace = ALL_AT_ONCE
    ) -> list[ChildEnded]:
        """The endings of a fan-out. Stops the walk to spawn it, to retry it, or to wait for it."""
        family = self.run.family
        numbers, new = self._children(key, total, child)
        ended = self.last_endings = [family.ended[n] for n in numbers.values() if n in family.ended]
        self.unanswered, to_retry = None, set(family.to_retry)
        if pace.on_failure and not all(e.result.ok or e.child in to_retry for e in ended):
            spawn = None
        else:
            spawn = children.respawn(self.run, [e.child for e in ended if e.child in to_retry])
            spawn = spawn or children.spawn_more(self.run, key, len(new), lambda n: child(new[n]))
        if spawn:
            raise _Stop(replace(spawn, pace=pace))
        if len(ended) < len(numbers):
            raise _Stop(replace(children.WAIT_FOR_CHILDREN, fails_fast=pace.on_failure is not None))
        self.newest_child = max([self.newest_child, *numbers.values()])
        return ended

    def _children(
        self, key: str, total: int, child: Callable[[int], Submitted]
    ) -> tuple[dict[int, int], list[int]]:
        """The numbers of a fan-out's children so far, by index, and the indexes for which no earlier child stands."""
        run, kept = self.run, {}
        if run.earlier and self.keeps_earlier:
            kept = redefining.kept_children(run, key, list(map(child, range(total))))
        new = [index for index in range(total) if index not in kept]
        if new:  # the rest of a group's passes judge this work, perhaps by its files
            self.keeps_earlier = False
        spawned = run.family.fan_outs[key].children if key in run.family.fan_outs else []
        numbers = dict(sorted([*kept.items(), *zip(new, spawned, strict=False)]))
        if self.started is not None:
            by_number = {number: child(index) for index, number in numbers.items()}
            self.started |= redefining.as_earlier_children(run, key, by_number)
        return numbers, new

    def _require(self, name: str, ended: ChildEnded) -> None:
        """Keep a stage's output, or end the pipeline for the reason that the stage ended."""
        result = ended.result
        if result.ok:
            self._keep(name, result.output, ended.tool_results)
            return
        reason = cast(Failure, result.stop_reason if result.status == "failed" else "error")
        failure = self._failure(reason, f"Stage {name}: {children.cause(ended)}")
        if reason == "output_rejected":
            raise _Rejection(failure.action, result.error, result.output, ended.tool_results)
        raise failure

    def _keep(self, name: str, output: Json, tool_results: tuple[ToolNote, ...] = ()) -> None:
        self._note(name, output, tool_results)
        self.previous, self.last_output = name, output

    def _note(self, name: str, output: Json, tool_results: tuple[ToolNote, ...]) -> None:
        self.outputs.pop(name, None)
        self.outputs[name], self.tool_results[name] = output, tool_results

    def _failure(self, reason: Failure, error: str) -> _Stop:
        return _Stop(Finish(Ending.failed(reason, error), (self.last_output,), tuple(self.warnings)))

    def _stage_child(self, stage: Stage, feedback: str | None) -> Submitted:
        def earlier(everything: str, previous: str) -> list[str]:
            if everything in stage.include:
                return list(self.outputs)
            return [self.previous] if self.previous in self.outputs and previous in stage.include else []

        outputs = {n: self.outputs[n] for n in earlier("all_stage_outputs", "previous_stage_output")}
        if stage.target.kind == "agent":
            outputs = {name: _each_item_once(output) for name, output in outputs.items()}
        with_tools = earlier("all_stage_tool_results", "previous_stage_tool_results")
        briefing = Briefing(
            with_input="input" in stage.include or stage.input is not None,
            stage_name=stage.name if "stage_name" in stage.include else None,
            group_feedback=feedback if "group_feedback" in stage.include else None,
            outputs=outputs,
            tool_results={n: self.tool_results[n] for n in with_tools if self.tool_results[n]},
            startup=self.run.startup if "pipeline_start_context" in stage.include else {},
            packs=stage.packs,
            repo_files="repo_files" in stage.include,
            repo_structure="repo_structure" in stage.include,
            own_input=stage.input is not None,
        )
        given = self.input if stage.input is None else templates.render(stage.input, self.names)
        child = children.child_of(self.run, stage.target, given, briefing)
        if stage.target.kind == "pipeline":  # a part starts pipelines on this one's behalf
            limits = replace(child.job.limits, max_children=self.run.limits.max_children)
            child = replace(child, job=replace(child.job, limits=limits))
        stages = (member for member in self.run.plan.members if isinstance(member, Stage))
        wanted = any(name.endswith("tool_results") for other in stages for name in other.include)
        return replace(child, lineage=replace(child.lineage, stage=stage.name, reports_tools=wanted))

    def _pipeline_child(self, stage: str, pipeline: str, given: Json, reusable: bool = False) -> Submitted:
        child = children.child_of(self.run, Target("pipeline", pipeline), given)
        return replace(child, lineage=replace(child.lineage, stage=stage, reusable=reusable))


def _was_cancelled(ended: ChildEnded) -> bool:
    """A child that failed is the cause of its parent's failure; those cancelled because of it are not."""
    return ended.result.status == "cancelled"


def _map_output(endings: list[ChildEnded]) -> Json:
    results = [
        {
            "index": index,
            "status": "success" if ended.result.ok else "failed",
            "output": ended.result.output if ended.result.ok else None,
            "error": None if ended.result.ok else children.cause(ended),
            "run_id": ended.result.run_id,
            "cached": ended.reused,
        }
        for index, ended in enumerate(endings)
    ]
    outputs = [ended.result.output for ended in endings if ended.result.ok]
    return {
        "total": len(endings),
        "succeeded": len(outputs),
        "failed": len(endings) - len(outputs),
        "resumed": sum(ended.reused for ended in endings),
        "results": results,
        "outputs": outputs,
    }


def _each_item_once(output: Json) -> Json:
    """A map's `outputs` repeat its `results`. That serves paths and scripts, and only costs a model tokens."""
    is_of_a_map = isinstance(output, dict) and output.keys() == _map_output([]).keys()
    return without_keys(output, "outputs") if is_of_a_map else output
