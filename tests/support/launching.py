"""Starts the `fleet` command for a test, in a process of its own.

Imports take a worker about three seconds, and the tests start hundreds. So each is forked from a server
that has done the imports already. Benchmarks, `Rig.start`, the workers of `fleet run`, and the tests of
the wheel and the deployments start from nothing, as a user's do.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

FLEET = str(Path(sys.executable).with_name("fleet"))

_READ_AT_IMPORT = (
    "PYTHON",
    "LC_",
    "OTEL_PYTHON",
    "OTEL_PROPAGATORS",
)  # a process that changes such a variable cannot be a fork
_forking = multiprocessing.get_context("forkserver")
_PRELOADED = ["tests.support.preloaded"]
_forking.set_forkserver_preload(_PRELOADED)
_forks_outside_tests = False


def fork_outside_tests(*modules):
    """For a program that starts many workers. Each fork imports that program again, so name what it imports."""
    global _forks_outside_tests
    _forks_outside_tests = True
    _forking.set_forkserver_preload([*_PRELOADED, *modules])


def launch(arguments, *, cwd, env, stdin=os.devnull, stdout, stderr):
    """The three streams are paths. Returns a `Popen`, or what acts like one."""
    arguments = [FLEET, *map(str, arguments)]
    for path in (stdout, stderr):
        Path(path).write_bytes(b"")
    changed = {name for name, _ in env.items() ^ os.environ.items()}
    may_fork = _forks_outside_tests or "PYTEST_CURRENT_TEST" in os.environ
    if may_fork and not any(name.startswith(_READ_AT_IMPORT) for name in changed):
        return _Fork(arguments, cwd, env, (stdin, stdout, stderr))
    with Path(stdin).open("rb") as given, Path(stdout).open("ab") as out, Path(stderr).open("ab") as err:
        return subprocess.Popen(arguments, cwd=cwd, env=env, stdin=given, stdout=out, stderr=err)


class _Fork:
    def __init__(self, *arguments):
        self._process = _forking.Process(target=_run, args=arguments)
        self._process.start()
        self.args, self.pid = arguments[0], self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(arguments, cwd, env, streams):
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin = sys.__stdin__ = open(0)  # noqa: SIM115
    os.chdir(cwd)
    os.execve = _execute_here
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        _start_program(arguments, env)
        runpy.run_path(FLEET, run_name="__main__")
    finally:  # as the interpreter would at its end, which a fork never reaches
        threading._shutdown()
        atexit._run_exitfuncs()


def _execute_here(_, command, env):
    """Stands in for the `exec` by which `fleet worker` becomes `python -m fleet_tasks`."""
    module = command.index("-m") + 1
    _start_program(command[module:], env)
    runpy.run_module(command[module], run_name="__main__")
    sys.exit(0)


def _start_program(arguments, env):
    sys.argv = arguments
    os.environ.clear()
    os.environ.update(env)
