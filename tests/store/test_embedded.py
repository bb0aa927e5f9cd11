import io
import json
import os
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import redis

from fleet.errors import Refused, Unavailable
from fleet.store import embedded
from fleet.store.embedded import embedded_server, has_data
from fleet.store.server_binary import VALKEY_VERSION, find_server

COMMAND = """
import pathlib, sys
from fleet.store.embedded import embedded_server
with embedded_server(pathlib.Path(sys.argv[1]), lambda message: None) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


@contextmanager
def connected(project, say=print):
    with embedded_server(project, say) as server, redis.from_url(server.url) as client:
        yield client


@contextmanager
def another_command(project):
    with (
        subprocess.Popen(
            [sys.executable, "-c", COMMAND, project],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        ) as command,
        redis.from_url(command.stdout.readline().strip()) as client,
    ):
        yield command, client


def pid_of(client):
    return client.info("server")["process_id"]


def wait_for_end(pid):
    deadline = time.monotonic() + 20
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "the server is still running"
            time.sleep(0.005)
    except psutil.NoSuchProcess:
        return


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_for_end(pid)


def journal_of(project):
    return next((project / ".fleet/appendonlydir").glob("*.incr.aof"))


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_data_and_key_outlive_the_server(tmp_path):
    assert not has_data(tmp_path)
    with embedded_server(tmp_path, print) as first, redis.from_url(first.url) as client:
        assert not has_data(tmp_path)
        client.set("job", "kept")
        pid = pid_of(client)
    wait_for_end(pid)
    assert has_data(tmp_path)
    assert not Path(first.url.removeprefix("unix://")).parent.exists()

    with embedded_server(tmp_path, print) as second, redis.from_url(second.url) as client:
        assert client.get("job") == b"kept"
    assert second.secret_key == first.secret_key
    assert len(first.secret_key) >= 32 and first.secret_key not in repr(first)


def test_the_server_is_durable_and_private(tmp_path):
    (tmp_path / ".fleet").mkdir(mode=0o755)
    with connected(tmp_path) as client:
        config = client.config_get("*")
        assert (config["appendonly"], config["appendfsync"]) == ("yes", "always")
        assert (config["maxmemory-policy"], config["port"]) == ("noeviction", "0")
        for path in (tmp_path / ".fleet", tmp_path / ".fleet/key", Path(config["unixsocket"]).parent):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    assert (tmp_path / ".fleet/.gitignore").read_text() == "*\n"


def test_the_last_one_out_stops_it_whoever_started_it(tmp_path):
    with another_command(tmp_path) as (starter, theirs), connected(tmp_path) as client:
        pid = pid_of(theirs)
        starter.stdin.close()
        assert starter.wait() == 0
        assert pid_of(client) == pid
    wait_for_end(pid)


def test_ctrl_c_does_not_reach_the_server(tmp_path):
    with another_command(tmp_path) as (starter, theirs), connected(tmp_path) as client:
        pid = pid_of(theirs)
        os.killpg(starter.pid, signal.SIGINT)
        starter.wait()
        assert pid_of(client) == pid
        assert os.getsid(pid) != starter.pid


def test_the_server_of_a_killed_command_is_adopted_and_stopped(tmp_path):
    with another_command(tmp_path) as (command, theirs):
        pid = pid_of(theirs)
        command.kill()
    with connected(tmp_path) as client:
        assert pid_of(client) == pid
    wait_for_end(pid)


def test_a_killed_server_returns_at_the_same_address_without_its_torn_last_write(tmp_path):
    with embedded_server(tmp_path, print) as first, redis.from_url(first.url) as client:
        client.set("job", "kept")
        kill(pid_of(client))
        with journal_of(tmp_path).open("ab") as journal:
            journal.write(b"*3\r\n$3\r\nSET\r\n$3\r\njob\r\n$4\r\nto")
        with embedded_server(tmp_path, print) as second, redis.from_url(second.url) as again:
            assert second.url == first.url
            assert again.get("job") == b"kept"


def test_a_stale_socket_is_cleared_when_command_and_server_were_both_killed(tmp_path):
    with another_command(tmp_path) as (command, theirs):
        theirs.set("job", "kept")
        stale = Path(theirs.config_get("unixsocket")["unixsocket"])
        command.kill()
        kill(pid_of(theirs))
    with connected(tmp_path) as client:
        assert client.get("job") == b"kept"
    assert not stale.parent.exists()


def test_many_commands_come_and_go_at_once_and_lose_nothing(tmp_path):
    def visit(_):
        with embedded_server(tmp_path, print) as server, redis.from_url(server.url) as client:
            client.incr("visits")
            return server.secret_key, pid_of(client)

    with ThreadPoolExecutor(8) as pool:
        keys, pids = zip(*pool.map(visit, range(48)), strict=True)
    for pid in set(pids):
        wait_for_end(pid)
    assert len(set(keys)) == 1
    with connected(tmp_path) as client:
        assert client.get("visits") == b"48"


def test_a_command_waits_while_the_server_loads(tmp_path, monkeypatch):
    with connected(tmp_path) as client:
        client.incr("n")
    with journal_of(tmp_path).open("ab") as journal:
        journal.write(b"*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n" * 2999)
    monkeypatch.setitem(embedded._SETTINGS, "key-load-delay", "20")
    with connected(tmp_path) as client:
        assert client.get("n") == b"3000"
        assert client.info("errorstats")["errorstat_LOADING"]["count"] > 0


def test_a_server_that_is_not_yet_listening_at_ctrl_c_is_still_stopped(tmp_path, monkeypatch):
    real, slow, may_start = find_server(print), tmp_path / "slow-server", tmp_path / ".fleet/go"
    script(slow, f'(until [ -e go ]; do sleep 0.01; done; exec {shlex.quote(str(real))} "$@") &')
    monkeypatch.setattr(embedded, "find_server", lambda _: slow)

    def interrupt_the_start(message):
        if "to load" in message:
            raise KeyboardInterrupt
        may_start.touch()

    with pytest.raises(KeyboardInterrupt), connected(tmp_path, interrupt_the_start):
        pass
    assert may_start.exists()
    assert not (tmp_path / ".fleet/address").exists()


def test_awkward_paths_and_locales_do_not_matter(tmp_path, monkeypatch):
    project = tmp_path.joinpath('my "project" 100% é#?', *["long-" * 30] * 4)
    project.mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(project))
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    with connected(project) as client:
        client.set("job", "kept")
    with connected(project) as client:
        assert client.get("job") == b"kept"


def test_a_copy_of_a_running_project_has_a_server_of_its_own(tmp_path):
    (tmp_path / "original").mkdir()
    with embedded_server(tmp_path / "original", print) as original:
        shutil.copytree(tmp_path / "original", tmp_path / "copy")
        with connected(tmp_path / "copy") as copy:
            copy.set("job", "of the copy")
        with redis.from_url(original.url) as client:
            assert client.get("job") is None


def test_deleting_the_data_under_a_command_leaves_no_server_behind(tmp_path):
    with connected(tmp_path) as client:
        pid = pid_of(client)
        shutil.rmtree(tmp_path / ".fleet")
    wait_for_end(pid)
    assert not (tmp_path / ".fleet").exists()


def test_a_failed_start_is_reported_with_the_cause_in_the_log(tmp_path):
    with connected(tmp_path) as client:
        client.set("job", "kept")
    damaged = b"garbage\r\n" + journal_of(tmp_path).read_bytes()
    journal_of(tmp_path).write_bytes(damaged)
    with (
        pytest.raises(Unavailable, match=r"did not start: Bad file format.*server\.log"),
        connected(tmp_path),
    ):
        pass
    assert journal_of(tmp_path).read_bytes() == damaged


def test_a_server_that_lost_its_socket_is_reported_not_doubled(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "_SILENCE_SECONDS", 0.1)
    with another_command(tmp_path) as (_, theirs):
        pid = pid_of(theirs)
        Path(theirs.config_get("unixsocket")["unixsocket"]).unlink()
        with pytest.raises(Unavailable, match=r"does not answer.*server\.pid"), connected(tmp_path):
            pass
        assert int((tmp_path / ".fleet/server.pid").read_text()) == pid
        kill(pid)


def test_a_lost_key_is_not_replaced_while_there_is_data(tmp_path):
    with connected(tmp_path) as client:
        client.set("job", "sealed")
    (tmp_path / ".fleet/key").unlink()
    with pytest.raises(Refused, match="key is missing"), connected(tmp_path):
        pass


def test_a_folder_that_cannot_hold_the_data_is_refused(tmp_path):
    with pytest.raises(Refused, match=r"No such file.*FLEET_REDIS_URL"), connected(tmp_path / "absent"):
        pass


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """PATH has only a Redis that is too old. A channel on disk offers the real server as Valkey."""
    program = f'#!/bin/sh\nexec {shlex.quote(str(find_server(print)))} "$@"\n'
    index = {"name": "valkey-server", "version": VALKEY_VERSION, "build": "0", "build_number": 0}
    index |= {"depends": [], "subdir": "noarch", "noarch": "generic"}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/valkey-server", "path_type": "hardlink"}]}
    files = {
        "bin/valkey-server": program,
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps(paths),
    }
    package = tmp_path / f"channel/noarch/valkey-server-{VALKEY_VERSION}-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: index}}))

    script(tmp_path / "bin/redis-server", "echo Redis server v=6.2.14 sha=00000000:0")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FLEET_CONDA_CHANNEL", (tmp_path / "channel").as_uri())
    return tmp_path / f"cache/fleet/valkey-{VALKEY_VERSION}/bin/valkey-server"


def test_without_a_recent_redis_one_is_installed_once_however_many_ask(tmp_path, bare_machine):
    script(bare_machine, "exit 1")  # left by an installation that was cut short
    said = []
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(find_server, [said.append] * 4)) == {bare_machine}
    assert f"Installing Valkey {VALKEY_VERSION}" in said[0]

    shutil.rmtree(tmp_path / "channel")
    said.clear()
    with connected(tmp_path, said.append) as client:
        assert client.ping()
    assert not any("Installing" in message for message in said)


def test_being_offline_gets_one_message_with_the_remedies(bare_machine, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FLEET_CONDA_CHANNEL", f"http://127.0.0.1:{deaf.getsockname()[1]}/mirror")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(Unavailable, match=r"Could not install Valkey.*offline.*FLEET_REDIS_URL") as error:
            find_server(print)
    assert "Traceback" not in str(error.value)
    assert not bare_machine.exists()
