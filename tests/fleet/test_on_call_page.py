"""docs/on-call.md, run as it is written."""

from pathlib import Path

from tests.support.pages import run_page

PAGE = Path(__file__).parents[2] / "docs/on-call.md"


def test_the_drill_prints_what_the_page_says(tmp_path):
    assert len(run_page(PAGE.read_text(), tmp_path)) == 5
    assert not (tmp_path / ".fleet/server.pid").exists()
