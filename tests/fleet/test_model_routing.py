"""Where a batch's calls go, what they are charged, and a worker that cannot start."""

import json

from tests.support.provider_server import Answer, ProviderServer


def request(name, model, **fields):
    body = {"model": model, "messages": [{"role": "user", "content": name}], **fields}
    return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}


def test_rows_go_to_the_projects_provider_or_their_maker_and_are_charged_as_billed(embedded_rig):
    rig = embedded_rig
    rig.provider.script = lambda _: Answer("Done.", headers={"x-request-id": "req_7"})
    in_priority = {
        "choices": [{"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
        "service_tier": "priority",
    }
    rows = [
        request("own", "small"),
        request("makers", "gpt-6.2-sol"),
        request("odd", "small", service_tier="scale"),
    ]
    file = rig.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    with ProviderServer(lambda _: Answer(raw=in_priority)) as maker:
        env = {"OPENAI_API_KEY": maker.api_key, "OPENAI_BASE_URL": f"{maker.url}/v1"}
        env |= {"all_proxy": "socks://127.0.0.1:1", "no_proxy": "127.0.0.1"}
        done = rig.cli("run", file, "--batch", "b", "--max-cost", 5, env=env, status=1)

    assert [entry.seen.last_user for entry in rig.provider.requests] == ["own"]
    assert [entry.seen.last_user for entry in maker.requests] == ["makers"]
    assert "It uses openai-chat/small, openai/gpt-6.2-sol." in done.stderr
    own, makers, odd = rig.client.results("b")
    assert makers.usage.cost == 0.006
    assert "no known price in the scale tier" in odd.error
    assert '"req_7"' in rig.cli("show", own.run_id, "--json").stdout


def test_a_worker_that_cannot_be_imported_exits_as_one_that_is_refused(embedded_rig, tmp_path):
    (tmp_path / "structlog.py").write_text("raise ImportError('a broken install')")
    said = embedded_rig.cli("worker", env={"PYTHONPATH": str(tmp_path)}, status=2).stderr
    assert "ImportError: a broken install" in said


def test_a_worker_that_cannot_start_says_why_once_and_is_not_restarted(embedded_rig):
    rig = embedded_rig
    rig.agent("a")
    env = {"SSL_CERT_FILE": str(rig.write("certificates.pem", "not a certificate"))}
    said = rig.cli("run", rig.jobs(1), "--agent", "a", env=env, status=None).stderr
    assert said.count("The worker cannot start. SSLError") == 1
    assert "The jobs stay queued" in said and "Starting another" not in said
