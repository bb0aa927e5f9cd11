import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_examples_in_the_reference_make_one_sound_project(load):
    page = (ROOT / "docs/project.md").read_text()
    project = load(dict(re.findall(r"```yaml\n# (\S+)\n(.*?)```", page, re.DOTALL)))
    assert project.warnings == []
    assert list(map(str, project.targets())) == ["agent writer", "sequence publish", "pipeline notes"]
    assert (list(project.integrations), list(project.triggers)) == (["chat"], ["release"])
    project.require_usable(project.freeze(project.triggers["release"].target))


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []
