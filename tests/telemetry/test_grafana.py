import json
import re

import yaml

from grafana import build
from tests.telemetry.scraping import promtool

GRAFANA = build.FOLDER.parent
RULES = yaml.safe_load((GRAFANA / "alerts.yml").read_text())["groups"][0]["rules"]


def test_the_dashboards_on_disk_are_those_that_the_code_builds():
    on_disk = {path.name: path.read_text() for path in build.FOLDER.iterdir()}
    assert len(on_disk) == 4
    assert on_disk == build.files(), "Run: python -m grafana.build"


def test_every_panel_has_a_description_a_unit_and_the_chosen_data_source_and_a_place_of_its_own():
    for dashboard in map(json.loads, build.files().values()):
        assert [(v["name"], v["type"]) for v in dashboard["templating"]["list"]] == [
            ("datasource", "datasource")
        ]
        cells = []
        for panel in dashboard["panels"]:
            x, y, width, height = (panel["gridPos"][side] for side in "xywh")
            cells += [(x + across, y + down) for across in range(width) for down in range(height)]
            if panel["type"] != "row":
                assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
                assert {part["datasource"]["uid"] for part in (panel, *panel["targets"])} == {"${datasource}"}
        assert len(cells) == len(set(cells)) and max(cells)[0] == 23


def test_promtool_shows_each_alert_firing_and_staying_quiet():
    promtool("check", "rules", GRAFANA / "alerts.yml")
    promtool("test", "rules", GRAFANA / "alerts.test.yml")
    tests = yaml.safe_load((GRAFANA / "alerts.test.yml").read_text())["tests"]
    shown = {
        (case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]
    }
    assert shown == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_each_alert_links_to_a_runbook_of_its_own():
    headings = re.findall(r"^## (\w+)$", (GRAFANA.parent / "docs/runbooks.md").read_text(), re.MULTILINE)
    assert headings == [rule["alert"] for rule in RULES]
    assert [rule["annotations"]["runbook"] for rule in RULES] == [
        f"docs/runbooks.md#{h.lower()}" for h in headings
    ]
