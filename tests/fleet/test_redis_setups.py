"""Redis as it is run in production: behind TLS and an ACL, or with Sentinel. Cluster is refused."""

import asyncio
import subprocess

import pytest
import redis

from fleet.errors import Refused
from fleet.store.address import Address
from fleet.store.connection import Store
from fleet.store.server_binary import find_server
from tests.support.programs import program
from tests.support.provider_server import Answer
from tests.support.redis_server import RedisServer, free_port, until
from tests.support.rig import Rig

ACL = ("fleet", "on", ">p@ss/word", "~fleet:*", "allchannels", "+@all", "-@admin", "-flushall", "-flushdb")


def self_signed(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=fleet-test"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request, *names], check=True, capture_output=True)
    return key, certificate


def test_a_fleet_runs_over_tls_as_a_user_confined_to_its_own_keys(tmp_path):
    (key, certificate), port = self_signed(tmp_path), free_port()
    tls = [
        "--tls-port",
        str(port),
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    with Rig(tmp_path, redis_options=tls) as rig:
        rig.redis.client.execute_command("ACL SETUSER", *ACL)
        url = f"rediss://fleet:p%40ss%2Fword@127.0.0.1:{port}/0"
        rig.env["FLEET_REDIS_URL"] = f"{url}?ssl_ca_certs={certificate}"
        rig.agent("plain")
        rig.worker()
        assert (result := rig.run("hello", agent="plain")).ok
        assert rig.redis.client.acl_log() == []
        assert "Run BGREWRITEAOF" in rig.cli("forget", result.run_id).stderr

        assert "certificate" in rig.cli("status", status=2, env={"FLEET_REDIS_URL": url}).stderr
        wrong = rig.env["FLEET_REDIS_URL"].replace("p%40ss", "guess")
        assert "refused the login" in rig.cli("status", status=2, env={"FLEET_REDIS_URL": wrong}).stderr


def test_a_worker_goes_on_after_a_sentinel_failover(rig, tmp_path):
    primary, port = rig.redis, free_port()

    async def answer_after_the_crash(_):
        while primary.process.poll() is None:
            await asyncio.sleep(0.02)
        return Answer("late")

    primary.client.config_set("repl-diskless-sync-delay", 0)
    config = tmp_path / "sentinel.conf"
    config.write_text(
        f"port {port}\nbind 127.0.0.1\ndir {tmp_path}\nsentinel monitor main 127.0.0.1 {primary.port} 1\n"
        "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n"
    )
    with RedisServer(
        tmp_path / "replica", options=("--replicaof", "127.0.0.1", str(primary.port))
    ) as replica:
        until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        sentinel = subprocess.Popen([find_server(print), config, "--sentinel"], stdout=subprocess.DEVNULL)
        try:
            until(lambda: "known-replica" in config.read_text())
            rig.env["FLEET_REDIS_URL"] = f"redis+sentinel://127.0.0.1:{port}/main"
            rig.agent("plain")
            rig.worker(4)
            before = rig.run("before", agent="plain")
            rig.provider.script = answer_after_the_crash
            batch = rig.client.submit_batch([f"job {n}" for n in range(12)], agent="plain")
            until(lambda: len(rig.provider.requests) == 1 + 4 and replica.client.hlen("fleet:holds") == 4)

            primary.kill()  # with four calls in flight, and eight jobs queued
            with redis.Redis("127.0.0.1", port, protocol=2) as asked:
                until(lambda: asked.sentinel_master("main")["port"] == replica.port)
            assert [result.ok for result in rig.client.results(batch, wait=True)] == [True] * 12
            assert rig.run("after", agent="plain").ok
            assert rig.client.get(before.run_id).status() == before
        finally:
            sentinel.kill()
            sentinel.wait()


async def test_cluster_is_refused_by_name(tmp_path):
    cluster = ("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    with RedisServer(tmp_path, options=cluster) as server, pytest.raises(Refused, match="Redis Cluster"):
        await Store(server.url).open()


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "redis://:hunter2/x@host",
        "redis://host/one",
        "redis+sentinel://host",
        "redis://h?x=1",
    ],
)
def test_a_bad_address_is_refused_without_repeating_its_password(url):
    with pytest.raises(Refused, match="FLEET_REDIS_URL") as refusal:
        Address.parse(url)
    assert "hunter2" not in str(refusal.value)
