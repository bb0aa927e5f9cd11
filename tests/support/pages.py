"""Runs a page of the manual: its `sh` blocks are one script, which must print each `text` block in its place."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from tests.support.programs import program
from tests.support.rig import FLEET


def run_page(page, folder):
    """Returns what was printed before each `text` block."""
    blocks = re.findall(r"^```(sh|text)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    script = "".join(text if kind == "sh" else "echo; echo ==NEXT==\n" for kind, text in blocks) + "wait\n"
    env = {name: text for name, text in os.environ.items() if not name.startswith(("FLEET_", "OTEL_"))}
    tools = [str(Path(program(name)).parent) for name in ("curl", "jq") if f"{name} " in script]
    env["PATH"] = os.pathsep.join([str(Path(FLEET).parent), env["PATH"], *tools])
    with TemporaryFile("a+") as printed:
        streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=folder, env=env, start_new_session=True, **streams
        )
        try:
            status = shell.wait(170)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            printed.seek(0)
            print(output := printed.read())
    assert status == 0
    parts = output.split("==NEXT==")[:-1]
    for text, part in zip((text for kind, text in blocks if kind == "text"), parts, strict=True):
        assert text.strip() in part, text
    return parts
