import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/project.md"


def test_the_examples_in_the_reference_make_one_sound_project(load):
    project = load(dict(re.findall(r"```yaml\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL)))
    assert project.warnings == []
    assert list(map(str, project.targets())) == ["agent writer", "sequence publish", "pipeline notes"]
    assert (list(project.integrations), list(project.triggers)) == (["chat"], ["release"])
    project.require_usable(project.freeze(project.triggers["release"].target))
