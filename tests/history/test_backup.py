"""A backup is one instant of a busy fleet, and a restore repeats nothing in silence."""

import shutil
from contextlib import suppress
from itertools import count, product

import pytest

from fleet.errors import Unavailable
from fleet.history.archive import creating
from fleet.store import backup, restoring
from fleet.store.codec import Codec
from tests.fleet.test_controls import set_up
from tests.history.databases import DATABASES, FULL
from tests.support.history import HistoryRig
from tests.support.redis_server import until
from tests.support.rig import SECRET_KEY

SECRET = "Ottoline's account 4417"
NEW_KEY = "the key that takes over"


def contents(client):
    """Every lasting key, read otherwise than a backup reads it."""
    readers = {
        b"string": client.get,
        b"list": lambda key: client.lrange(key, 0, -1),
        b"hash": client.hgetall,
        b"set": client.smembers,
        b"zset": lambda key: client.zrange(key, 0, -1, withscores=True),
    }
    names = (key for key in client.keys() if b":celery:" not in key and key != b"fleet:workers")  # noqa: SIM118
    return {key: (readers[client.type(key)](key), client.pexpiretime(key)) for key in names}


# The other tests here copy from SQLite to SQLite.
@pytest.mark.parametrize(
    ("source", "target"), list(product(DATABASES, DATABASES)) if FULL else [("postgres", "postgres")]
)
def test_a_busy_fleet_is_backed_up_destroyed_and_restored_and_finishes_its_work(
    tmp_path, postgres, source, target
):
    file, rows = tmp_path / "fleet 100%?.backup", [f"row {n} {SECRET}" for n in range(20)]
    with HistoryRig(tmp_path / "lost", postgres if source == "postgres" else None) as rig:
        set_up(rig)
        rig.worker(4)
        done = rig.run("long done", pipeline="two")
        refund = rig.client.submit("refund", agent="careful", tenant="shop")
        [asked] = until(rig.client.waiting)
        rig.cli("tenant", "set", "idle")
        rig.cli("pause", "--tenant", "idle")
        rig.provider.script.held.add("row 19 ")
        rig.client.submit_batch(rows, agent="plain", batch="rows")
        until(lambda: [rig.hurry(), rig.has_moved(done.run_id)][1])

        rig.hurry()
        assert "Workspaces are not in it" in rig.cli("backup", file).stderr
        rig.client.approve(asked.id)
        assert refund.result(60).ok
    assert SECRET.encode() not in file.read_bytes() and file.stat().st_mode & 0o077 == 0

    with HistoryRig(tmp_path / "new", postgres if target == "postgres" else None) as rig:
        set_up(rig)
        before = file.read_bytes()
        report = rig.json("restore", file)
        assert file.read_bytes() == before and [*tmp_path.glob("fleet*")] == [file]
        assert report["calls"] == [
            {"id": f"{refund.id}:0", "tenant": "shop", "tool": "guarded", "state": "waiting for a person"}
        ]
        assert report["jobs"] == [
            {"tenant": "shop", "batch": None, "target": "agent careful", "tools": ["guarded"], "jobs": 1}
        ]
        left = report["open_jobs"] - 1
        assert left == len(rows) - rig.client.status("rows")["succeeded"] > 0
        assert rig.client.get(done.run_id).status() == done

        rig.worker()
        assert rig.run("a new tenant is not paused", agent="plain", tenant="new").ok
        assert not rig.asked("row ")
        [asked] = rig.client.waiting()
        assert "restored" in asked.detail and "restored" in rig.cli("waiting").stderr
        rig.client.reject(asked.id)
        assert "Resumed 2 tenants" in rig.cli("resume", "--restored").stderr
        assert rig.json("trail")[0]["action"] == "resume restored"

        assert [result.output for result in rig.client.results("rows", wait=True)] == [
            f"Done: {row}" for row in rows
        ]
        assert len(rig.asked("row ")) == left
        assert rig.client.get(refund.id).result(60).ok and not (rig.folder / "effects").read_text()
        assert [row["name"] for row in rig.json("tenant", "list") if row["paused"]] == ["idle"]
        rig.wait_until_moved()
        rig.assert_at_rest()


def test_what_changes_while_it_is_copied_is_copied_again(tmp_path, monkeypatch):
    file = tmp_path / "backup"
    with HistoryRig(tmp_path / "a") as rig, HistoryRig(tmp_path / "b") as new:
        rig.agent("plain")
        rig.client.submit_batch([f"row {n}" for n in range(1100)], agent="plain", batch="rows")
        client, read_keys, finish = rig.redis.client, backup.read_keys, backup._finish_in_a_pause
        pauses, numbers = [], count()

        async def meddling(store, names):
            """Changes keys after each read, even in the first pause, as if that had lapsed."""
            found = await read_keys(store, names)
            if not pauses:
                number = next(numbers)
                client.client_unpause()
                client.zadd("fleet:extra", {b"\xff\n": number + 0.1, "far": float("inf")})
                client.set(f"fleet:extra:{number}", "", ex=3600)
                client.delete(f"fleet:extra:{number - 2}")
            return found

        async def finishing(*arguments):
            pauses.append(await finish(*arguments))
            return pauses[-1]

        monkeypatch.setattr(backup, "read_keys", meddling)
        monkeypatch.setattr(backup, "_finish_in_a_pause", finishing)
        rig.cli("backup", file)
        new.cli("restore", file)

        assert pauses == [False, True]
        new.redis.client.delete("fleet:tenant:default")
        new.redis.client.hdel("fleet:meta", "restored_ms")
        assert contents(new.redis.client) == contents(client)


@pytest.fixture
def backed_up(tmp_path):
    """A fleet with one moved run and one open, its backup, and an empty fleet."""
    with HistoryRig(tmp_path / "a") as rig, HistoryRig(tmp_path / "b") as new:
        rig.agent("plain")
        rig.client.submit_batch([{"input": ""}, "open"], agent="plain", batch="b", skip_invalid=True)
        rig.move(next(rig.client.runs(status="failed")).run_id)
        rig.cli("backup", tmp_path / "backup")
        yield rig, tmp_path / "backup", new


def test_a_restore_refuses_whatever_would_lose_or_spoil_data(tmp_path, backed_up):
    rig, file, new = backed_up
    (tmp_path / "jobs.csv").write_text("input\n")
    assert "not a backup" in rig.cli("backup", tmp_path / "jobs.csv", status=2).stderr
    assert "No such file" in rig.cli("backup", tmp_path / "absent/backup", status=2).stderr
    rig.cli("backup", file)
    assert "already has runs" in rig.cli("restore", file, status=2).stderr

    (tmp_path / "cut").write_bytes(file.read_bytes()[:-5000])
    rig.redis.client.save()
    [snapshot] = (rig.folder / "redis").glob("*.rdb")
    for path, said in [
        ("cut", "cannot be read"),
        ("jobs.csv", "not a file that"),
        (snapshot, "--loaded"),
    ]:
        assert said in new.cli("restore", tmp_path / path, status=2).stderr
    for name, text, said in [
        ("FLEET_SECRET_KEY", "some other long secret key", "key that this process lacks"),
        ("FLEET_HISTORY_URL", "", "FLEET_HISTORY_URL is not set"),
        ("FLEET_HISTORY_URL", rig.history_url, "may be newer"),
    ]:
        right, new.env[name] = new.env[name], text
        assert said in new.cli("restore", file, status=2).stderr
        new.env[name] = right
    assert not new.redis.keys()

    new.redis.client.config_set("maxmemory", 1)
    assert "out of memory" in new.cli("restore", file, status=2).stderr
    new.redis.client.config_set("maxmemory", 0)
    new.redis.client.hset("fleet:meta", mapping={"format": 1, "restoring": 1})
    new.redis.client.hset("fleet:run:half", "status", "queued")
    assert "has not finished" in new.cli("status", status=2).stderr
    assert "1 unfinished job" in new.cli("restore", file).stderr
    assert new.cli("results", "b", status=None).stdout == rig.cli("results", "b", status=None).stdout

    lists = {"calls": [], "jobs": [], "missing_keys": []}
    assert rig.json("restore", "--loaded") == {"taken_at": None, "open_jobs": 1, **lists}
    assert all(row["paused"] for row in rig.json("tenant", "list"))
    rig.redis.client.execute_command("ACL", "SETUSER", "default", "-client|pause")
    assert "CLIENT PAUSE" in rig.cli("backup", file, status=2).stderr


def test_a_good_backup_is_not_replaced_by_that_of_an_emptied_redis_or_by_a_rival_s_draft(backed_up):
    rig, file, _ = backed_up
    good = file.read_bytes()
    with suppress(InterruptedError), creating(file):
        assert "Another backup" in rig.cli("backup", file, status=2).stderr
        raise InterruptedError
    rig.redis.client.flushall()
    assert "another fleet" in rig.cli("backup", file, status=2).stderr
    assert file.read_bytes() == good and [*file.parent.glob("backup*")] == [file]


def test_a_restore_that_is_cut_short_after_filling_the_history_can_be_run_again(backed_up, monkeypatch):
    rig, file, new = backed_up
    write_keys = restoring.write_keys

    async def all_but_the_last(store, saved, **options):
        if saved and b"digest_key" in saved[0].arguments:
            raise Unavailable("Redis has gone.")
        await write_keys(store, saved, **options)

    with monkeypatch.context() as patch:
        patch.setattr(restoring, "write_keys", all_but_the_last)
        new.cli("restore", file, status=2)
    assert len(new.sql("SELECT id FROM fleet_runs")) == 1
    new.cli("restore", file)
    assert new.cli("results", "b", status=None).stdout == rig.cli("results", "b", status=None).stdout
    new.cli("backup", file)  # it is the same fleet

    new.redis.client.flushall()  # its history has survived, and is no longer that restore's to take
    assert "may be newer" in new.cli("restore", file, status=2).stderr


def test_a_restore_says_that_its_lists_lack_the_runs_under_a_missing_key(backed_up):
    rig, file, new = backed_up
    rig.env["FLEET_SECRET_KEY"] = f"{NEW_KEY},{SECRET_KEY}"
    rig.cli("submit", rig.jobs(1), "--agent", "plain")
    rig.cli("backup", file)
    new.env["FLEET_SECRET_KEY"] = NEW_KEY
    assert f"key {Codec([SECRET_KEY]).key_ids[0]} cannot be read" in new.cli("restore", file).stderr


def test_an_embedded_fleet_comes_back_with_its_key_and_can_change_it(tmp_path):
    with HistoryRig(tmp_path, embedded=True) as rig:
        del rig.env["FLEET_HISTORY_URL"]
        rig.agent("plain")
        assert "no fleet to back up" in rig.cli("backup", "backup", status=2).stderr
        rig.cli("submit", rig.jobs(3), "--agent", "plain", "--batch", "b")
        before = rig.cli("results", "b", status=None).stdout
        assert ".fleet/key" in rig.cli("backup", "backup").stderr
        key = (rig.project / ".fleet/key").read_text()
        shutil.rmtree(rig.project / ".fleet")

        assert ".fleet/key" in rig.cli("restore", "backup", status=2).stderr
        (rig.project / ".fleet/key").write_text(key)
        rig.cli("restore", "backup")

        assert "Set it to the new key" in rig.cli("rekey", status=2).stderr
        rig.env["FLEET_SECRET_KEY"] = NEW_KEY
        assert "put the new key in .fleet/key" in rig.cli("rekey").stderr
        assert "FLEET_SECRET_KEY and .fleet/key" in rig.cli("backup", "backup").stderr
        (rig.project / ".fleet/key").write_text(rig.env.pop("FLEET_SECRET_KEY"))
        assert rig.cli("results", "b", status=None).stdout == before
