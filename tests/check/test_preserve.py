"""Preserve fails closed. The specs are of version 1.7.0, where nothing else would stop the change."""

import json

import pytest
from plans import ROOT, commit_all, git, write_files
from specs import FILES, FIRST, spec_in

from plan_compiler import ExecutionPlanRejected, Lock, check_scope, compile

AUTH = "src/auth/login.py"
OLD = dict.fromkeys(("src/settings.py", "src/app.py", AUTH, "migrations/1.sql", "Makefile", "my docs/a b.md"), "old")
WORK = {"src/bucket.py": "new", "src/settings.py": "changed"}
HEADING = "### Preserve (do not touch)"


def planned(top, line="- `migrations/`", front="", heading=HEADING):
    edits = [(FIRST, "- `migrations/`", line), (FIRST, "title:", f"{front}\ntitle:"), (FIRST, HEADING, heading)]
    folder = spec_in(top / ".planr/specs", *edits, *((name, "1.0.0", "1.7.0") for name in FILES))
    commit_all(write_files(top, OLD | {".gitignore": "*.log\n.env\n"}))
    write_files(top, WORK)
    return compile(folder)


def failures(plan, repository=None, task="T-001"):
    try:
        check_scope(plan, task, "HEAD", repository)
    except ExecutionPlanRejected as rejected:
        return [found.message.replace("`", "") for found in rejected.diagnostics if found.severity == "error"]
    return []


def assert_protects(top, plan, path):
    write_files(top, {"src/app.py": "unlisted, which is only a warning"})
    assert failures(plan) == []
    write_files(top, {path: "changed"})
    assert failures(plan) == [f"{path} was modified, but T-001 must preserve it"]


@pytest.mark.parametrize(
    "line",
    [
        *(f"- `{glob}`" for glob in ("src/auth*", "**/login.py", "log*.py", "src/{auth,db}/*.py", "src/[a]ut?")),
        *(f"- {bare}" for bare in (AUTH, "src/auth*", f"**{AUTH}**", f'"{AUTH}".', f"[login]({AUTH})", "src\\auth")),
        *(f"- `migrations/`{joint}`{AUTH}`" for joint in (", ", " and ", " ", "\n  ", " (old), as well as ")),
        f"- The login code (`{AUTH}:18-20`)",
        f"- Leave {AUTH} alone.",
        "- `login.py`",
        f"- `migrations/, {AUTH}`",
        f"Do not change `{AUTH}`.",
        f"| File | Why |\n|---|---|\n| {AUTH} | audited |",
        f"```\n{AUTH}\n```",
        f"#### Back end\n\n- {AUTH}",
    ],
)
def test_a_path_is_protected_however_it_is_written(tmp_path, line):
    assert_protects(tmp_path, planned(tmp_path, line), AUTH)


@pytest.mark.parametrize("path", ["Makefile", "my docs/a b.md"])
def test_a_path_that_looks_like_words(tmp_path, path):
    assert_protects(tmp_path, planned(tmp_path, f"- `migrations/` and the {path}"), path)


@pytest.mark.parametrize("heading", ["## Preserve", "### Files to preserve", "#### Do not touch", "Keep: Makefile,"])
def test_other_headings(tmp_path, heading):
    line = "" if heading.endswith(",") else "- Makefile"
    assert_protects(tmp_path, planned(tmp_path, line, heading=heading), "Makefile")


@pytest.mark.parametrize(
    ("line", "front"),
    [
        (f"- `{AUTH}`", "preserve: []"),
        (f"- `{AUTH}`", "preserve: [Makefile]"),
        ("None.", "preserve: [src/auth*]"),
        ("None.", f"preserve: {AUTH}"),
        ("None.", f"Preserve: [{AUTH}]"),
        ("None.", f"preserve: [{{file: {AUTH}}}]"),
        ("None.", f"preserve: [{{repositoryKey: null, path: {AUTH}}}]"),
    ],
)
def test_frontmatter_and_body_both_count(tmp_path, line, front):
    assert_protects(tmp_path, planned(tmp_path, line, front), AUTH)


def test_another_letter_case(tmp_path):
    plan = planned(tmp_path, "- `SRC/Auth/`")
    git(tmp_path, "config", "core.ignorecase", "true")
    assert_protects(tmp_path, plan, AUTH)


def test_a_new_file_that_differs_from_a_preserved_one_only_in_case(tmp_path):
    plan = planned(tmp_path)
    git(tmp_path, "config", "core.ignorecase", "true")
    write_files(tmp_path, {"migrations/1.SQL": "changed"})
    (found,) = failures(plan)
    assert found.endswith("but T-001 must preserve it")


@pytest.mark.parametrize(
    "line",
    [
        "- `migrations/` (they call `console.log`, e.g. in tests)",
        "- `migrations/*.sql`",
        "- `migrations/` (served at `/api/login` as `application/json`, and/or by https://example.invalid/a.html)",
        "- `*.sql`",
        "- _none_",
        "- `path/to/protected-file.ext`",
        "Mind the public API.",
        "<!-- - `src/app.py` -->",
        "- `migrations/`\n\n## Notes\n\n### Preserve the order of calls\n\n- `src/app.py`",
    ],
)
def test_sound_work_passes(tmp_path, line):
    plan = planned(tmp_path, line)
    write_files(tmp_path, {"src/app.py": "changed", "run.log": "ignored"})
    assert [found.code for found in check_scope(plan, "T-001", "HEAD")] == ["out-of-scope"]


def test_an_ignored_directory_that_is_gone_is_not_verifiable(tmp_path):
    plan = planned(tmp_path, "- `data/`")
    write_files(tmp_path, {".git/info/exclude": "data/\n"})
    (found,) = failures(plan)
    assert found.startswith("data is not verifiable")


def test_a_link_protects_what_it_leads_to(tmp_path):
    (tmp_path / "current").symlink_to(AUTH)
    assert_protects(tmp_path, planned(tmp_path, "- `current`"), AUTH)


def test_a_file_among_the_records_of_a_run(tmp_path):
    write_files(tmp_path, {".planr/config.json": "old"})
    assert_protects(tmp_path, planned(tmp_path, "- `.planr/config.json`"), ".planr/config.json")


@pytest.mark.parametrize("line", ["The sign-in code", "`LoginForm`", "`Makefile`, `../login.py`"])
def test_a_bullet_that_names_no_file_fails_once_it_could_mean_a_changed_one(tmp_path, line):
    plan = planned(tmp_path, f"- {line}")
    assert [found.code for found in check_scope(plan, "T-001", "HEAD")] == ["not-verifiable"]
    write_files(tmp_path, {AUTH: "changed"})
    (found,) = failures(plan)
    assert line.replace("`", "") in found
    assert found.endswith(f"it may mean {AUTH}, which was modified")


@pytest.mark.parametrize(
    ("line", "front", "entry"),
    [
        *((f"- `{entry}`", "", entry) for entry in ("src/auth/logn.py", "src/auht/*.py", "logn.py", "src/auht")),
        ("- `migrations/`, `src/auth/logn.py`", "", "src/auth/logn.py"),
        ("- `migrations/` and `Makefil`", "", "Makefil"),
        ("- `migrations/` (old), as well as `src/auht/`", "", "src/auht"),
        ("Do not change src/auth/logn.py.", "", "src/auth/logn.py"),
        ("| File | Why |\n|---|---|\n| logn.py | audited |", "", "logn.py"),
        ("None.", "preserve: [src/auth/logn.py]", "src/auth/logn.py"),
        ("None.", "preserve: [{repositoryKey: project, path: Makefil}]", "Makefil"),
        (f"- `src/{'*?' * 12}x`", "", f"src/{'*?' * 12}x"),
        (f"- `src/{'{a,b}' * 12}`", "", f"src/{'{a,b}' * 12}"),
    ],
)
def test_an_entry_that_matches_nothing_fails_once_it_could_mean_a_changed_file(tmp_path, line, front, entry):
    plan = planned(tmp_path, line, front)
    assert [found.code for found in check_scope(plan, "T-001", "HEAD")] == ["not-verifiable"]
    write_files(tmp_path, {AUTH: "changed"})
    (found,) = failures(plan)
    assert entry in found
    assert found.endswith(f"names no file of the repository, so it may mean {AUTH}, which was modified")


def test_a_preserved_path_that_is_not_there_must_not_be_created(tmp_path):
    plan = planned(tmp_path, "- `not/there/yet.py`")
    write_files(tmp_path, {"not/there/yet.py": "new"})
    assert failures(plan) == ["not/there/yet.py was added, but T-001 must preserve it"]


@pytest.mark.parametrize("entry", ["app/[id]/page.tsx", "app/[id]/*.tsx", "app/(shop)/**", "**.tsx", "{app, web}/*"])
def test_brackets_and_parentheses_may_be_part_of_a_name(tmp_path, entry):
    path = "app/(shop)/page.tsx" if "(" in entry else "app/[id]/page.tsx"
    write_files(tmp_path, {path: "old"})
    assert_protects(tmp_path, planned(tmp_path, f"- `{entry}`"), path)


def test_a_note_on_part_of_a_file_that_the_task_modifies_is_a_warning(tmp_path):
    plan = planned(tmp_path, "- The `total` computation (`src/settings.py:18`)")
    assert [found.code for found in check_scope(plan, "T-001", "HEAD")] == ["not-verifiable"]


@pytest.mark.parametrize("line", ["- `.env`", "- `*.env`", "- `migrations/`, .env", "- The keys in `.env`"])
def test_an_ignored_file_fails(tmp_path, line):
    plan = planned(tmp_path, line)
    write_files(tmp_path, {".env": "changed"})
    (found,) = failures(plan)
    assert ".env is not verifiable" in found


@pytest.fixture
def library(tmp_path):
    commit_all(write_files(tmp_path / "lib", {"a.py": "old", "b.py": "old"}))
    return tmp_path / "lib"


def test_a_file_in_a_submodule(tmp_path, library):
    plan = planned(tmp_path, "- `lib/a.py`")
    write_files(library, {"b.py": "changed"})
    assert_protects(tmp_path, plan, "lib/a.py")
    commit_all(library)
    assert failures(plan) == ["lib/a.py was modified, but T-001 must preserve it"]


def test_a_submodule_that_cannot_be_compared_fails(tmp_path, library):
    plan = planned(tmp_path, "- `lib/a.py`")
    (library / ".git").rename(tmp_path / ".git/moved")
    (found,) = failures(plan)
    assert found.startswith("lib/a.py is not verifiable")


def test_a_chunk_may_touch_one_file_of_a_submodule_in_either_case(tmp_path, library):
    data = json.loads((ROOT / "examples/feature-v3.json").read_text())
    data["chunks"][0]["files_touched"] = ["lib/A.py"]
    commit_all(tmp_path)
    git(tmp_path, "config", "core.ignorecase", "true")
    write_files(library, {"a.py": "changed", "b.py": "changed"})
    assert failures(compile(data), tmp_path, "bucket") == ["lib/b.py was modified, but bucket does not list it"]


def test_a_stored_lock(tmp_path):
    planned(tmp_path)
    plan = Lock.read(ROOT / "tests/fixtures/format-1/openplanr/lock.json").plan
    assert failures(plan, tmp_path) == []
    write_files(tmp_path, {"migrations/1.sql": "changed"})
    assert failures(plan, tmp_path) == ["migrations/1.sql was modified, but T-001 must preserve it"]
