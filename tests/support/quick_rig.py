"""A rig whose commands run in the test's own process, which saves each of them a second of imports."""

import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from fleet.cli import main
from tests.support.rig import Rig


class QuickRig(Rig):
    def cli(self, *arguments, status=0):
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch("sys.argv", ["fleet", *map(str, arguments)]),
            chdir(self.project),
            redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as ending,
        ):
            main()
        code = ending.value.code or 0
        assert status in (None, code), f"exit {code}\n{stderr.getvalue()}"
        return subprocess.CompletedProcess(
            arguments, code, stdout.buffer.getvalue().decode(), stderr.getvalue()
        )
