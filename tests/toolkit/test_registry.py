import subprocess
import sys

import pytest

from fleet.core.plans import ToolSpec
from fleet.errors import Refused
from fleet.toolkit.function import tool
from fleet.toolkit.protocol import RetryLater, ToolContext, ToolError
from fleet.toolkit.registry import Registry
from fleet.toolkit.sources import BuiltinSource, McpServer, ShellSource


@pytest.fixture
def registry():
    return Registry.with_builtins("off")


def named(name):
    return tool(lambda: name, name=name)


def selected(registry, *patterns):
    return [spec.name for spec in registry.select(patterns)]


def schema(*names, required=()):
    return {"type": "object", "properties": {name: {} for name in names}, "required": list(required)}


def test_an_allow_list_takes_names_groups_and_globs_in_a_stable_order(registry):
    registry.add(named("refund"), "orders")
    registry.add(named("orders.find"), "orders")
    assert selected(registry) == []
    assert selected(registry, "orders", "git.push", "git-pu*") == [
        "git-pull",
        "git-push",
        "orders-find",
        "refund",
    ]
    assert selected(registry, "repo-manager") == selected(registry, "repo_manager-*")
    assert selected(registry, "studio_run") == ["studio_run"]
    assert selected(registry, "studio-run") == ["studio_run", "studio_run-run_pipeline"]
    assert registry.get("git.push").spec.name == "git-push" and registry.get("nothing") is None


def test_only_built_ins_that_change_nothing_are_reads(registry):
    specs = registry.select(["*"])
    assert {spec.name for spec in specs if spec.kind != "write"} == {
        *("git-diff", "git-status", "search-search_codebase"),
        *("repo_manager-list_files", "repo_manager-read_file"),
    }


@pytest.mark.parametrize(("entry", "remedy"), [("git-psuh", "Did you mean 'git-push'"), ("zz*", "Define it")])
def test_an_entry_that_matches_nothing_is_refused(registry, entry, remedy):
    with pytest.raises(Refused, match=remedy):
        registry.select([entry])


def test_two_tools_cannot_share_a_name_and_a_plain_function_is_not_one():
    first = named("a")
    registry = Registry([first, first])
    with pytest.raises(Refused, match="Two tools are named a"):
        registry.add(named("a"))
    with pytest.raises(Refused, match=r"@fleet\.tool"):
        registry.add(len)


def test_a_tool_file_grants_only_its_own_commands_and_keeps_the_built_ins_parameters(registry):
    builtin = registry.get("git-push").spec
    declared = ToolSpec("git-push", "", schema("other"), approval=True, prompt_snippet="Push last.")
    registry.declare(declared, BuiltinSource(), group="git")
    (spec,) = registry.select(["git"])
    assert (spec.approval, spec.prompt_snippet) == (True, "Push last.")
    for kept in ("parameters", "description", "kind", "timeout_seconds"):
        assert getattr(spec, kept) == getattr(builtin, kept)


async def test_defaults_and_context_fill_what_the_model_does_not_and_cannot_set(registry, tmp_path):
    registry.declare(
        ToolSpec("git-status", "", schema("word", "dir", required=["word", "dir"])),
        ShellSource("echo {{word}} {{dir}} {{config.mode}}"),
        group="mine",
        defaults={"word": "hello", "config": {"mode": "safe"}},
        from_context={"dir": "input.dir"},
    )
    declared = registry.get("git-status")
    assert declared.spec.parameters == schema("word")
    context = ToolContext(input={"dir": "docs"}, open_workspace=lambda: tmp_path)
    assert await declared.call({"dir": "other", "config": {"mode": "wild"}}, context) == "hello docs safe"
    assert await declared.call({"word": "bye"}, context) == "bye docs safe"
    with pytest.raises(ToolError, match=r"input\.dir"):
        await declared.call({"dir": "other"}, ToolContext(input="text"))


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("git-pusk", BuiltinSource(), "Did you mean 'git-push'"),
        ("t", ShellSource("echo {{#if path}}"), "never closed"),
        ("t", ShellSource("rm -r {{paht}}"), "Did you mean 'path'"),
        ("no spaces", ShellSource("true"), "cannot name a tool"),
    ],
)
def test_a_bad_declaration_is_refused(registry, name, source, message):
    with pytest.raises(Refused, match=message):
        registry.declare(ToolSpec(name, "", schema("path")), source, group="g")


async def test_only_servers_that_an_entry_could_reach_are_contacted(registry):
    registry.add_server(McpServer("crm", "main", unusable="CRM_KEY is not set."))
    await registry.discover(["git", "shell-*", "crm2", "studio_run"])
    assert await registry.find("other") is None
    for entry in ("crm", "crm.main", "crm-main-find", "crm-*", "c*", "*-find"):
        assert selected(registry, entry) == []
        with pytest.raises(Refused, match="CRM_KEY is not set"):
            await registry.discover([entry])
    with pytest.raises(RetryLater, match="CRM_KEY is not set"):
        await registry.find("crm-main-find")
    with pytest.raises(Refused, match="Did you mean 'crm-main'"):
        registry.select(["crm-mian"])


def test_an_installed_package_adds_tools_and_loading_imports_no_client(tmp_path):
    (tmp_path / "weather.py").write_text(
        "from fleet.toolkit.function import tool\n@tool\ndef forecast(): ..."
    )
    (tmp_path / "weather-1.dist-info").mkdir()
    (tmp_path / "weather-1.dist-info/METADATA").write_text("Name: weather\nVersion: 1\n")
    (tmp_path / "weather-1.dist-info/entry_points.txt").write_text(
        "[fleet.tools]\nweather = weather:forecast\n"
    )
    script = """
import sys
from fleet.toolkit.registry import Registry
assert "pydantic" not in sys.modules
print(Registry.with_builtins().select(["weather"])[0].name, *{"mcp", "httpx2", "aiohttp"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"forecast\n"
