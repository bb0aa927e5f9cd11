import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import program


def get(port, path, **headers):
    """The status and the text."""
    try:
        reply = build_opener(ProxyHandler({})).open(
            Request(f"http://127.0.0.1:{port}{path}", headers=headers), timeout=10
        )
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode()


class Page:
    def __init__(self, *texts):
        self.samples = [
            s for text in texts for family in text_string_to_metric_families(text) for s in family.samples
        ]

    def sum(self, name, /, **labels):
        return sum(s.value for s in self.samples if s.name == name and s.labels.items() >= labels.items())

    def values(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}


def promtool(*arguments, stdin=""):
    done = subprocess.run([program("promtool"), *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
