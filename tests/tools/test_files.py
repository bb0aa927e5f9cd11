import difflib
import hashlib
import os

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fleet.core.limits import Scope
from fleet.toolkit.protocol import ToolError
from fleet_tools.patch import apply_hunks, parse_patch


def lay_out(workspace, files):
    for name, text in files.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text)


async def test_a_written_file_reads_back_exactly_and_keeps_its_mode(call, workspace):
    text = "é\r\nline"
    written = await call("repo_manager-write_file", path="./new/run.sh", content=text)
    digest = hashlib.sha256(text.encode()).hexdigest()
    assert written == {"path": "new/run.sh", "written": True, "bytes": 8, "sha256": digest}
    assert await call("repo_manager-read_file", path="new/run.sh") == {"path": "new/run.sh", "content": text}
    (workspace / "new/run.sh").chmod(0o750)
    await call("repo_manager-write_file", path="new/run.sh", content="")
    assert (workspace / "new/run.sh").stat().st_mode & 0o777 == 0o750
    assert [path.name for path in (workspace / "new").iterdir()] == ["run.sh"]


@pytest.mark.parametrize("path", ["../outside", "link", ".git/hooks/pre-commit"])
async def test_no_file_tool_leaves_the_workspace(call, workspace, path):
    lay_out(workspace, {"../outside": "a\n"})
    (workspace / "link").symlink_to("../outside")
    extras = {
        "read_file": {},
        "list_files": {},
        "write_file": {"content": "b"},
        "apply_patch": {"patch": "@@\n+b"},
    }
    for name, extra in extras.items():
        with pytest.raises(ToolError, match=r"outside the workspace|closed to tools"):
            await call(f"repo_manager-{name}", path=path, **extra)
    assert (workspace / "../outside").read_text() == "a\n"


async def test_what_is_not_a_text_file_is_an_error_and_never_a_hang(call, workspace):
    os.mkfifo(workspace / "pipe")
    lay_out(workspace, {"binary": "\0", "huge": ""})
    os.truncate(workspace / "huge", 9 << 20)
    causes = {"pipe": "regular", ".": "regular", "binary": "not a text", "huge": "8 MiB", "gone": "No such"}
    for path, cause in causes.items():
        with pytest.raises(ToolError, match=cause):
            await call("repo_manager-read_file", path=path)
    with pytest.raises(ToolError, match="Is a folder"):
        await call("repo_manager-write_file", path=".", content="")


async def test_listing_and_searching_show_only_what_the_scope_allows(call, workspace):
    names = ["a.py", "src/b.py", "src/c.md", "node_modules/d.py", ".git/config", "../outside"]
    lay_out(workspace, dict.fromkeys(names, "first\n  needle 12\n"))
    assert (await call("repo_manager-list_files"))["files"] == ["a.py", "node_modules/", "src/"]
    listing = await call("repo_manager-list_files", recursive=True)
    assert listing == {"path": ".", "files": names[:3], "count": 3}
    (workspace / "link.py").symlink_to("../outside")
    found = await call("search-search_codebase", pattern=r"needle \d+", file_pattern="*.py")
    assert found["matches"] == [{"file": name, "line": 2, "content": "needle 12"} for name in names[:2]]

    call.context["scopes"] = (Scope(paths=("src/*.md",)),)
    assert (await call("repo_manager-list_files"))["files"] == ["src/"]
    assert (await call("repo_manager-list_files", recursive=True))["files"] == ["src/c.md"]
    assert [m["file"] for m in (await call("search-search_codebase", pattern="needle"))["matches"]] == [
        "src/c.md"
    ]


async def test_a_search_gives_the_first_fifty_and_counts_the_rest(call, workspace):
    lay_out(workspace, {"a": "x\n" * 70, "binary": "\0x"})
    os.mkfifo(workspace / "pipe")
    found = await call("search-search_codebase", pattern="x")
    assert (found["count"], found["total_found"], found["truncated"]) == (50, 70, True)


async def test_a_bad_or_explosive_pattern_is_an_error(call, workspace):
    lay_out(workspace, {"a": "a" * 100 + "!"})
    with pytest.raises(ToolError, match="not a regular expression"):
        await call("search-search_codebase", pattern="(")
    call.context["timeout_seconds"] = 0.3
    with pytest.raises(ToolError, match="Simplify the pattern"):
        await call("search-search_codebase", pattern="(a+)+$")


async def test_a_patch_applies_whole_or_not_at_all(call, workspace):
    await call("patch-apply_patch", path="f", patch="--- /dev/null\n+++ b/f\n@@ -0,0 +1,3 @@\n+a\n+b\n+c\n")
    with pytest.raises(ToolError, match="Hunk 2 does not match"):
        await call("patch-apply_patch", path="f", patch="@@ -1 +1 @@\n-a\n+A\n@@ -3 +3 @@\n-z\n+Z\n")
    result = await call("repo_manager-apply_patch", path="f", patch="@@ -1 +1 @@\n-a\n+A\n@@ -3 +3 @@\n-c\n")
    assert (workspace / "f").read_text() == "A\nb\n"
    counts = {"hunks_applied": 2, "hunks_total": 2, "lines_added": 1, "lines_removed": 2}
    assert result == {"success": True, "path": "f", **counts}


LINES = st.lists(
    st.sampled_from(["a\n", "b\n", "\n", " a\n", "-- x\n", "++ y\n", "@@\n", "\f\n"]), max_size=14
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(LINES, LINES, st.integers(0, 3))
def test_any_real_diff_turns_the_old_text_into_the_new(old, new, context):
    assume(old != new)
    patch = "".join(difflib.unified_diff(old, new, "a", "b", n=context))
    assert apply_hunks("".join(old), parse_patch(patch)) == "".join(new)


@pytest.mark.parametrize(
    ("old", "patch", "new"),
    [
        ("x\nx\n", "@@ -2,1 +2,1 @@\n-x\n+y", "x\ny\n"),
        ("a\n\nb\n", "@@ -40,9 +40,9 @@\n a\n\n-b\n+c\n", "a\n\nc\n"),
        ("a  \nb\n", "@@\n a\n-b\n+c\n", "a  \nc\n"),
        ("a\r\nb\r\n", "@@ -1 +1 @@\n a\n+c\n", "a\r\nc\r\nb\r\n"),
        ("a", "@@ -1 +1 @@\n a\n+b\n", "a\nb"),
        ("a", "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+b\n", "b\n"),
        ("a\n", "@@ -1 +1 @@\n-a\n+b\n\\ No newline at end of file\n", "b"),
        ("a\nb\r", "@@ -1 +1 @@\n-a\n+c\n", "c\nb\r"),
        ("a\nb\r\nc", "@@ -3 +2,0 @@\n-c\n", "a\nb"),
        ("-- a\nb\n", "@@ -1 +1 @@\n--- a\n+++ c\n@@ -2 +2 @@\n-b\n", "++ c\n"),
    ],
)
def test_a_hunk_finds_its_place_and_keeps_the_files_line_ends(old, patch, new):
    assert apply_hunks(old, parse_patch(patch)) == new


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("@@ -9 +9 @@\n-x\n", "both at line 1 and at line 3"),
        ("@@ -2 +2 @@\n-y\n@@ -2 +2 @@\n-y\n", "overlaps"),
        ("@@ -9,0 +9 @@\n+z\n", "no context"),
        pytest.param("@@\n-y\n" * 501, "not at their stated lines", id="too many to search for"),
        ("-x\n+y\n", "no hunks"),
        ("@@\n y\n", "changes nothing"),
        ("@@\n-y\nz\n", "begins with none"),
        ("@@ -2 +2 @@\n-y\n--- a/g\n+++ b/g\n@@ -1 +1 @@\n-x\n", "more than one file"),
    ],
)
def test_a_patch_that_is_unclear_is_an_error(patch, message):
    with pytest.raises(ToolError, match=message):
        apply_hunks("x\ny\nx\n", parse_patch(patch))


async def test_a_long_line_is_not_cut_inside_a_personal_value(call, workspace):
    addresses = "ada.king@example.org " * 40
    (workspace / "long").write_text(f"{addresses}needle {addresses}")
    [match] = (await call("search-search_codebase", pattern="needle"))["matches"]
    assert set(match["content"].split()) == {"needle", "ada.king@example.org"}
    assert 400 < len(match["content"]) <= 500
