"""Python files, tool files and plugins become tools that really run."""

import json
import sys

import pytest

from fleet.core.plans import Target
from fleet.core.policy import RateLimit
from fleet.errors import Refused
from fleet.toolkit.protocol import ToolContext

A = Target("agent", "a")
HEAD = "from fleet.toolkit.function import tool\n"


def granted(project):
    return [spec.name for spec in project.freeze(A).agents["a"].tools]


def allowing(*tools):
    return {"agents/a.agent.yaml": f"name: a\nprovider: mock\ntools: {json.dumps(tools)}"}


async def call(project, name, arguments=None, **context):
    return await project.tools.get(name).call(arguments or {}, ToolContext(**context))


def shop(name):
    return {
        "shop/__init__.py": "",
        "shop/db.py": "from shop_settings import NAME",
        "shop_settings.py": f"NAME = {name!r}",
        "tasks.py": f"NAME = {name!r}",
        "tools/_shared.py": "calls = []",
        "tools/who.py": HEAD
        + "import shop.db, tasks, _shared\nfrom tools._shared import calls\nfrom . import _shared as again\n"
        + "@tool\ndef who():\n    from shop_settings import NAME\n"
        + "    return [shop.db.NAME, tasks.NAME, NAME, _shared.calls is calls is again.calls]",
    }


@pytest.mark.parametrize("home", ["", ".studio/"])
async def test_two_projects_in_one_process_each_import_their_own_modules(load, home):
    path, modules = list(sys.path), set(sys.modules)
    projects = {
        name: load({(home if f.startswith("tools/") else "") + f: text for f, text in shop(name).items()})
        for name in ("one", "two")
    }
    for name, project in projects.items():
        assert await call(project, "who") == [name, name, name, True]
    assert sys.path == path
    assert not {"tools", "tasks", "shop", "shop_settings", "_shared"} & (set(sys.modules) - modules)


async def test_a_projects_file_shadows_no_installed_module(load):
    source = (
        HEAD + "import colorsys, email\n@tool\ndef hue(): return [colorsys.ONE_THIRD > 0, email.__name__]"
    )
    project = load({"tools/email.py": source, "colorsys.py": "raise SystemExit"})
    assert await call(project, "hue") == [True, "email"]


def test_a_script_that_merely_lives_in_tools_is_never_run(load, tmp_path):
    script = f"import fleet\nopen({str(tmp_path / 'ran')!r}, 'w').close()"
    load({"tools/deploy.py": script, "tools/_private.py": f"{HEAD}{script}\n@tool\ndef x(): ..."})
    assert not (tmp_path / "ran").exists()


async def test_a_tools_package_of_the_users_own_can_be_imported_from(load):
    source = HEAD + "from tools import GREETING\n@tool\ndef greet(): return GREETING"
    project = load(
        {
            "tools/__init__.py": "from .words import GREETING",
            "tools/words.py": "GREETING = 'hi'",
            "tools/t.py": source,
        }
    )
    assert await call(project, "greet") == "hi"


def test_printing_at_import_stays_out_of_the_results(load, capsys):
    load({"tools/t.py": HEAD + "print('hello')"})
    assert tuple(capsys.readouterr()) == ("", "hello\n")


@pytest.mark.parametrize(
    ("source", "place", "said"),
    [
        ("import no_such_package", "t.py, line 2", "Install it"),
        ("x = (", "t.py, line 2", "SyntaxError"),
        ("import json\njson.loads('')", "t.py, line 3", "JSONDecodeError"),
        ("import _broken", "_broken.py, line 2", "ZeroDivisionError"),
        ("raise SystemExit(1)", "t.py, line 2", "__main__"),
        ("@tool(kind='raed')\ndef f(): ...", "t.py, line 2", "'read', 'write' or 'verify'"),
    ],
)
def test_a_failed_import_is_reported_once_at_the_users_own_line(check, source, place, said):
    files = {
        "tools/t.py": f"{HEAD}{source}\n@tool\ndef lookup(): ...",
        "tools/_broken.py": "\n\nx = 1\n1 / 0",
    }
    [error] = check({**files, **allowing("lookup")})
    assert error.startswith(f"tools/{place}: ")
    assert said in error


def test_a_file_grants_the_tools_it_defines_and_not_those_it_imports(load, check):
    files = {
        "tools/admin.py": HEAD + "@tool\ndef wipe(): ...",
        "tools/orders.py": HEAD + "from admin import wipe\n@tool(rpm=5)\ndef find(): ...",
    }
    project = load({**files, **allowing("orders")})
    assert granted(project) == ["find"]
    assert project.policy.rate_limits == {"tool:find": RateLimit(rpm=5)}
    [error] = check({**files, "tools/twin.py": HEAD + "@tool\ndef wipe(): ..."})
    assert error.startswith("tools/twin.py, line 2: error: Two tools are named wipe")


def test_a_tool_made_by_another_files_factory_is_found(load):
    factory = HEAD + "def finder(name):\n    def find(): ...\n    return tool(find, name=name)"
    orders = HEAD + "from factory import finder\nfind = finder('find_order')"
    assert granted(load({"tools/factory.py": factory, "tools/orders.py": orders, **allowing("orders")})) == [
        "find_order"
    ]


def test_extensions_are_found_once_however_often_they_are_imported(load):
    marks = "from fleet.toolkit.extensions import hook, validator\n"
    project = load(
        {
            "tools/a.py": marks
            + "@hook('before_tool')\ndef guard(call): ...\n@validator\ndef short(output): ...",
            "tools/b.py": marks + "from a import guard, short",
            "contracts/c.contract.yaml": "name: c\nvalidators: [{python: short}, {name: v, command: cat}]",
            "agents/a.agent.yaml": "name: a\ncontract: c",
        }
    )
    assert [function.__name__ for function in project.extensions.hooks["before_tool"]] == ["guard"]
    contract = project.freeze(A).agents["a"].contract
    assert (contract.python_validators, contract.validators[0].name) == (("short",), "v")


async def test_a_tool_file_runs_with_its_defaults_settings_and_context(load, tmp_path):
    project = load(
        {
            "config.yaml": "sandbox: off",
            "tools/say.tool.yaml": """
                name: say
                version: 1
                config: {mark: {type: string, default: "!"}}
                commands:
                  - name: say.hello
                    kind: read
                    dedupe: [who]
                    parameters:
                      who: {type: string, required: true}
                      times: {type: integer, default: 2}
                      dir: {from_context: input.dir}
                      tags: {type: array, items: string}
                    execute:
                      {type: shell, command: "echo {{who}} {{times}} {{dir}} {{mark}}", timeout_ms: 5000}
            """,
            **allowing("say"),
        }
    )
    [spec] = project.freeze(A).agents["a"].tools
    assert (spec.name, spec.kind, spec.dedupe, spec.timeout_seconds) == ("say-hello", "read", ("who",), 5)
    assert (list(spec.parameters["properties"]), spec.parameters["required"]) == (
        ["who", "times", "tags"],
        ["who"],
    )
    result = await call(
        project, "say-hello", {"who": "$(id)"}, input={"dir": "d"}, open_workspace=lambda: tmp_path
    )
    assert result == "$(id) 2 d !"


def test_studios_files_for_built_ins_mean_the_built_ins(load):
    project = load(
        {
            "tools/repo-manager.tool.yaml": """
                name: repo_manager
                prompt_snippet: Read before you write.
                commands:
                  - {name: repo_manager-read_file, parameters: {path: {}}, execute: {type: builtin}}
            """,
            "tools/studio-run.tool.yaml": """
                name: studio-run
                commands:
                  - {name: studio_run-run_pipeline, execute: {type: shell, command: x, timeout_ms: 10}}
            """,
            **allowing("repo-manager", "studio-run"),
        }
    )
    read, spawn = project.freeze(A).agents["a"].tools
    assert (read.name, read.kind, read.prompt_snippet) == (
        "repo_manager-read_file",
        "read",
        "Read before you write.",
    )
    assert (spawn.timeout_seconds, "inputs" in spawn.parameters["properties"]) == (None, True)


def test_a_bad_command_is_reported_once_and_not_again_where_it_is_granted(check):
    tool = "name: t\ncommands:\n  - name: go\n    execute: {type: shell, command: 'echo {{nope}}'}"
    [error] = check({"tools/t.tool.yaml": tool, **allowing("go", "t")})
    assert error.startswith("tools/t.tool.yaml, line 3: ") and "nope" in error


@pytest.mark.parametrize("variable", ["CRM_ACCESS", "DB_LOGIN"])
def test_a_tools_secrets_are_required_and_filtered(load, monkeypatch, variable):
    files = {
        "tools/db.py": HEAD + "@tool(secrets=['DB_LOGIN'])\ndef query(): ...",
        "tools/crm.tool.yaml": """
            name: crm
            commands:
              - name: crm
                execute:
                  {type: http, url: "http://127.0.0.1:1/", headers: {Authorization: "Bearer ${CRM_ACCESS}"}}
        """,
        **allowing("crm", "query"),
    }
    monkeypatch.setenv("CRM_ACCESS", "first-value")
    monkeypatch.setenv("DB_LOGIN", "second-value")
    project = load(files)
    project.require_usable(project.freeze(A))
    assert project.secrets.text("first-value, second-value") == "[secret], [secret]"
    monkeypatch.delenv(variable)
    project = load(files)
    with pytest.raises(Refused, match=variable):
        project.require_usable(project.freeze(A))


SERVER = """
    from mcp.server.mcpserver import MCPServer
    server = MCPServer("maths")
    @server.tool()
    def double(n: int) -> int:
        return n * 2
    server.run()
"""


async def test_mcp_tools_are_frozen_only_once_their_server_has_listed_them(load):
    servers = {
        "maths": {"command": sys.executable, "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]},
        "locked": {"command": "x", "env": {"TOKEN": "${UNSET_TOKEN}"}},
    }
    project = load(
        {
            "plugins/kit/server.py": SERVER,
            "plugins/kit/.mcp.json": json.dumps({"mcpServers": servers}, indent="\t"),
            "agents/b.agent.yaml": "name: b\ntools: [kit-locked]",
            **allowing("kit-maths"),
        }
    )
    try:
        with pytest.raises(Refused, match="has not listed them"):
            project.freeze(A)
        with pytest.raises(Refused, match="UNSET_TOKEN"):
            await project.discover()
        assert granted(project) == ["kit-maths-double"]
    finally:
        await project.aclose()
