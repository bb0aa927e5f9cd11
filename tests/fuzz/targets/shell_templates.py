"""Shell commands with values filled in. No command is ever run: `shlex` stands for the shell."""

import re
import shlex
from contextlib import suppress

from fleet.errors import Refused
from fleet.toolkit.protocol import ToolError
from fleet.toolkit.shell_template import render_command, template_paths
from tests.fuzz import NEXT, fields

SEEDS = [
    "echo {{v}} a{{v}} '<{{v}}>' \"\\{{v}}\" \\{{v}}" + NEXT + "it's $(a) `b`",
    "{{#if v }}-a {{ list | join ', ' }}{{else}}{{v | json}}{{/if}} {{.Id}} # {{list[0]}}",
    'x="$(case a in a) echo `echo {{v}}`;; esac)" ${y:-"{{v}}"} $(({{n}} + (1))) \\\n ${{v}}',
    "cat <<-'A' <<B <<<{{v}}\n\t$x {{v}} FLEET_END_\n\tA\n$(echo {{v}})\nB\n",
]
MARK = "\ue000"


def read(text: str) -> None:
    with suppress(Refused, ToolError):
        template_paths(text)
        render_command(text, {"v": "a b", "n": 1, "list": ["a", 2]})


def round_trip(text: str) -> None:
    template, value = fields(text.replace(MARK, ""), 2)
    value = f"a \\\"' {value}".replace("\0", "")
    try:
        rendered = render_command(template, {"v": value})
    except (Refused, ToolError):
        return
    assert rendered.script == render_command(template, {"v": "other"}).script, "a value shaped the script"

    marked = template.replace("{{v}}", MARK)
    if not re.search(r"[$`#]|<<|\{\{", marked):  # shlex knows only quotes and backslashes
        with suppress(ValueError):  # it also refuses a backslash at the very end
            words = [word.replace(MARK, value) for word in shlex.split(marked)]
            assert shlex.split(_expanded(rendered.script, rendered.env)) == words


def _expanded(script: str, env: dict[str, str]) -> str:
    """With each variable's value spelt for double quotes, so that one in any other place comes out wrong."""
    return re.sub(r"\$\{(\w+)\}", lambda name: re.sub(r'["\\]', r"\\\g<0>", env[name[1]]), script)
