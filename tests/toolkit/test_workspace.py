import hashlib
import os

import pytest

from fleet.core.jobs import Artifact
from fleet.core.limits import Scope
from fleet.toolkit.protocol import ToolContext, ToolError, WorkspaceMissing
from fleet.toolkit.workspace import Workspaces, find_files, open_file, resolve


@pytest.fixture
def root(tmp_path):
    root = tmp_path.resolve() / "workspace"
    (root / "src/deep").mkdir(parents=True)
    (root / ".git").mkdir()
    for name in ("a.md", "src/b.md", "src/deep/c.md", "src/[id].py", ".git/config", "../outside.md"):
        (root / name).write_text(name)
    links = {"out.md": "../outside.md", "up": "..", "dangling": "../new", "in": "src", "g": ".git"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    return root


def context(root, *scopes):
    return ToolContext(open_workspace=lambda: root, scopes=tuple(Scope(paths=paths) for paths in scopes))


def test_no_two_tenants_share_a_workspace_whatever_their_names(tmp_path):
    names = [
        "a",
        "A",
        "a/b",
        "a_b",
        "..",
        ".",
        "",
        "/",
        "x" * 999,
        "x" * 1000,
        "é",
        "e\u0301",
        "\0",
        "\ud800",
    ]
    paths = [Workspaces(tmp_path).open(t, tree, given=None, expected=False) for t in names for tree in names]
    assert len({str(path).lower() for path in paths}) == len(paths)
    assert all(path.is_dir() and path.parent.parent == tmp_path.resolve() for path in paths)


def test_a_workspace_that_should_exist_is_never_made_anew(tmp_path):
    workspaces = Workspaces(tmp_path / "all")
    for options in ({"given": None, "expected": True}, {"given": str(tmp_path / "gone"), "expected": False}):
        with pytest.raises(WorkspaceMissing, match="not on this machine"):
            workspaces.open("acme", "tree", **options)
    assert list(tmp_path.iterdir()) == []
    assert workspaces.open("acme", "tree", given=str(tmp_path), expected=True) == tmp_path.resolve()


def test_removing_a_workspace_takes_read_only_folders_and_follows_no_link(tmp_path):
    workspaces = Workspaces(tmp_path / "all")
    path = workspaces.open("acme", "tree", given=None, expected=False)
    (tmp_path / "kept").touch()
    (path / "cache").mkdir()
    (path / "cache/link").symlink_to(tmp_path)
    (path / "cache").chmod(0o500)
    for _ in range(2):
        workspaces.remove("acme", "tree")
    assert not path.exists() and (tmp_path / "kept").exists()


@pytest.mark.parametrize(
    "path",
    [
        "../outside.md",
        "src/../../x",
        "{parent}/outside.md",
        "../workspace2",
        "out.md",
        "up/x",
        "dangling",
        "a\0",
        ".git/config",
        "g/hooks/x",
        "src/.GIT/config",
        ".g\u200cit/config",
        ".fleet/key",
    ],
)
def test_a_path_cannot_leave_the_workspace_or_enter_its_reserved_folders(root, path):
    with pytest.raises(ToolError):
        resolve(context(root), path.format(parent=root.parent))


def test_paths_that_stay_inside_are_resolved(root):
    for path in ("src/new", "in/new", "./src/deep/../new", f"{root}/src/new"):
        assert resolve(context(root), path) == root / "src/new"


def test_a_link_swapped_in_after_the_check_is_not_followed(root):
    for parts in (("up", "outside.md"), ("out.md",)):
        with pytest.raises(OSError, match=r"symbolic links|Not a directory"):
            open_file(root, parts)


@pytest.mark.parametrize(
    ("scopes", "allowed"),
    [
        ([None], {"a.md", "src/b.md", "src/deep/c.md", "src2/d"}),
        ([("src",)], {"src/b.md", "src/deep/c.md"}),
        ([("src/**",)], {"src/b.md", "src/deep/c.md"}),
        ([("*.md",)], {"a.md"}),
        ([("**/*.md",), ("src/deep", "src2")], {"src/deep/c.md"}),
        ([()], set()),
    ],
)
def test_every_scope_must_allow_a_path(root, scopes, allowed):
    for path in ("a.md", "src/b.md", "src/deep/c.md", "src2/d"):
        if path in allowed:
            assert resolve(context(root, *scopes), path) == root / path
        else:
            with pytest.raises(ToolError, match="scope"):
                resolve(context(root, *scopes), path)


def test_a_scope_judges_where_a_link_leads(root):
    (root / "src/link").symlink_to("../a.md")
    with pytest.raises(ToolError, match="scope"):
        resolve(context(root, ("src",)), "src/link")


def test_files_are_found_inside_the_workspace_only(root):
    os.mkfifo(root / "pipe.md")
    assert find_files(root, "./a.md") == [Artifact("a.md", 4, hashlib.sha256(b"a.md").hexdigest())]
    assert [found.path for found in find_files(root, "**/*.md")] == ["a.md", "src/b.md", "src/deep/c.md"]
    assert [found.path for found in find_files(root, f"{root}/src/[id].py")] == ["src/[id].py"]
    for pattern in ("../outside.md", f"{root.parent}/*.md", "up/*", "out.md", ".git/*", "src", ""):
        assert find_files(root, pattern) == []
