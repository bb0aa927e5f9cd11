"""Rendered commands are run by real shells: the system's sh, and bash too where there is one."""

import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from fleet.errors import Refused
from fleet.toolkit.protocol import ToolError
from fleet.toolkit.shell_template import render_command, template_paths

SHELLS = [["/bin/sh"], *([["bash", "--posix"]] if shutil.which("bash") else [])]
SHOW = "printf '%s\\0' "

# Each template prints its value between "<" and ">", then a NUL.
PLACES = [
    SHOW + r"\<{{v}}\>",
    SHOW + '"<{{v}}>"',
    SHOW + "'<{{v}}>'",
    SHOW + '''"$(printf '<%s>' {{v}})"''',
    SHOW + '''"$(printf '%s' "<{{v}}>")"''',
    SHOW + '''"$(case a in a) printf '<%s>' '{{v}}';; esac)"''',
    SHOW + '''"`printf '<%s>' {{v}}`"''',
    SHOW + '"<${unset_name:-{{v}}}>"',
    "x={{v}}; " + SHOW + '"<$x>"',
    "# it's {{v}}\n" + SHOW + '"<{{v}}>" # "{{v}}',
    *(
        f"x=$(cat <<{operator}\n{indent}<{{{{v}}}}>\n{indent}EOF\n)\n" + SHOW + '"$x"'
        for operator, indent in (("EOF", ""), ("'EOF'", ""), ('"EOF"', ""), (r"\EOF", ""), ("-'EOF'", "\t"))
    ),
]
TRICKS = ["$(touch ran)", "`touch ran`", "; touch ran", "\nEOF\n", "\nFLEET_END\n", "{{v}}", "$HOME", "\\\n"]
TEXT = st.characters(exclude_characters="\0", exclude_categories=["Cs"])
VALUES = st.lists(st.sampled_from([*TRICKS, *"'\"\\*? \t\n#~)}!\x01\x7f\x81"]) | TEXT, max_size=8).map(
    "".join
)


def run(template, values, cwd=None):
    rendered = render_command(template, values)
    env = {"PATH": os.environ["PATH"], **rendered.env}
    outputs = {subprocess.check_output([*sh, "-c", rendered.script], env=env, cwd=cwd) for sh in SHELLS}
    assert len(outputs) == 1, outputs
    return outputs.pop().decode()


@settings(derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck))
@given(VALUES)
@example("".join(TRICKS) + "'\" * \\")
@example("")
@example("é" * 40_000)
def test_a_value_arrives_unchanged_in_every_place_and_is_never_run(tmp_path, value):
    (tmp_path / "for-globs-to-match").touch()
    assert run("\n".join(PLACES), {"v": value}, tmp_path).split("\0") == [f"<{value}>"] * len(PLACES) + [""]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("operator", ["EOF", "'EOF'"])
def test_a_value_equal_to_the_delimiter_does_not_end_the_heredoc(operator):
    assert (
        run(f"cat <<{operator}\n{{{{v}}}}\necho text\nEOF\necho end", {"v": "EOF"}) == "EOF\necho text\nend\n"
    )


def test_the_rest_of_a_quoted_heredoc_stays_literal():
    body = '$HOME `id` $(id) \\n it\'s "x" \\\nFLEET_END\n'
    template = f"cat <<'A'; cat <<'B'\n{body}${{{{v}}}}\nA\n\\{{{{v}}}}\nB"
    assert run(template, {"v": "1"}) == f"{body}$1\n\\1\n"


@pytest.mark.parametrize(
    ("template", "values", "words"),
    [
        ("{{v}} z", {"v": ["a b", "", 3]}, ["a b", "", "3", "z"]),
        ("{{v}} z", {"v": []}, ["z"]),
        ("{{v}} z", {}, ["z"]),
        ("{{v}} z", {"v": ""}, ["", "z"]),
        ('"{{v}}" z', {}, ["", "z"]),
        ("{{v | join ' '}}", {"v": ["a b", "c"]}, ["a b", "c"]),
        ("\"{{v | join ' '}}\"", {"v": ["a", "c"]}, ["a c"]),
        ("{{ v | join ', ' }}", {"v": ["a", 2]}, ["a, 2"]),
        ("--ids={{v}}", {"v": ["a", "b"]}, ['--ids=["a","b"]']),
        ("{{v | json}} '{{w | json}}'", {"v": {"a": "it's"}, "w": "x"}, ['{"a":"it\'s"}', '"x"']),
        ("{{tool.arg}} {{output.f[1]}}", {"tool": {"arg": True}, "output": {"f": [1, 2]}}, ["true", "2"]),
        ("{{#if v}}-a {{v}}{{else}}none{{/if}}", {"v": "x y"}, ["-a", "x y"]),
        ("{{#if v}}-a{{else}}{{#if w}}w{{/if}}none{{/if}}", {"v": False, "w": 1}, ["wnone"]),
        ('"${{v}}" "\\{{v}}" \\{{v}}', {"v": "a b"}, ["$a b", "\\a b", "a b"]),
        ("$(({{v}} * (1 + 1)))", {"v": -4}, ["-8"]),
        ("$((${unset_name:-{{v}}} + $(echo {{w}} | wc -w)))", {"v": 2, "w": "a b"}, ["4"]),
        ("'{{.Id}} {{json .}}'", {}, ["{{.Id}} {{json .}}"]),
    ],
)
def test_each_form_gives_the_arguments_that_its_author_meant(template, values, words):
    assert run(SHOW + template, values).split("\0")[:-1] == words


def test_a_list_in_an_assignment_does_not_become_a_command():
    assert run("x={{v | join ' '}}; echo \"$x\"", {"v": ["a", "false"]}) == "a false\n"


def test_only_variables_that_the_template_names_are_passed(monkeypatch):
    for name in ("NAMED", "BRACED", "PRIVATE"):
        monkeypatch.setenv(name, name.lower())
    env = render_command("echo $NAMED ${BRACED:-x} {{v}}", {"v": "$PRIVATE"}).env
    assert sorted(env.values()) == ["$PRIVATE", "braced", "named"]


@pytest.mark.parametrize(
    ("template", "value"),
    [("echo {{v}}", "a\0b"), ("echo $(({{v}}))", "a[$(id)]"), ("echo $((${n:-{{v}}}))", "a[$(id)]")],
)
def test_a_value_that_cannot_be_passed_safely_is_an_error(template, value):
    with pytest.raises(ToolError, match=r"^v "):
        render_command(template, {"v": value})


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{#if v}}x", "never closed"),
        ("x{{/if}}", "does not fit"),
        ("{{#each v}}x{{/each}}", "does not fit"),
        ("{{#if v}}{{else}}{{else}}{{/if}}", "does not fit"),
        ("{{v | upper}}", "unknown filter"),
        ("echo '{{v}}", "closing '"),
        ("{{#if v}}x{{else}}$(x{{/if}}", r"closing \)"),
        ("cat <<{{v}}\nx", "delimiter"),
        pytest.param("{{#if v}}" * 2000 + "{{/if}}" * 2000, "nested", id="deep choices"),
        pytest.param("$(" * 2000 + ")" * 2000, "nested", id="deep substitutions"),
    ],
)
def test_a_malformed_template_is_refused(template, message):
    with pytest.raises(Refused, match=message):
        template_paths(template)
