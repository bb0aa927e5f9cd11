"""Curator's `LLM` over a list of rows, with its OpenAI backend and its cache of responses, as it comes.

It prices each call, as it does for a model that it knows. Its rate limits are lifted, and its display is plain.
"""

import os
import sys

from bench.peers.rounds import serve_rows
from bench.workload import MODEL, SYSTEM

# Curator and its libraries read these as they are imported. LiteLLM brings the tokenizer's file with it.
os.environ.update(
    TELEMETRY_ENABLED="false",
    CURATOR_VIEWER="false",
    CURATOR_DISABLE_RICH_DISPLAY="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)


def stay_on_loopback(event: str, arguments: tuple) -> None:
    """It exits, because a library would catch an exception and go on."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host != "127.0.0.1":
            print(f"It tried to reach {host}, and may reach only the local provider.", file=sys.stderr)
            os._exit(1)


def main() -> None:
    sys.addaudithook(stay_on_loopback)
    import litellm.litellm_core_utils.default_encoding  # which points tiktoken at that file
    from bespokelabs import curator

    class Support(curator.LLM):
        def prompt(self, row: dict) -> list[dict]:
            return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": row["question"]}]

        def parse(self, row: dict, response: str) -> dict:
            return {"answer": response}

    price = {"input_cost_per_token": 2e-6, "output_cost_per_token": 10e-6}
    litellm.register_model({MODEL: {"litellm_provider": "openai", "max_output_tokens": 4096, **price}})
    settings = {
        "max_concurrent_requests": int(os.environ["IN_FLIGHT"]),
        "max_requests_per_minute": 10**7,
        "max_tokens_per_minute": 10**11,
    }
    support = Support(MODEL, backend="openai", backend_params=settings)
    serve_rows(lambda questions: support([{"question": text} for text in questions]).dataset["answer"])


if __name__ == "__main__":
    main()
