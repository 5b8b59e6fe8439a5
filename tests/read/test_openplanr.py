import json
import os
import warnings
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plans import codes, diagnostics, errors, write_files
from specs import EXAMPLE, FILES, FIRST, SECOND, SPEC, STORY, spec_in

from plan_compiler import ExecutionPlanRejected, compile

PLAN = compile(EXAMPLE, strict=True)
BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def lists(plan):
    return [[stage.extra["task"][key] for key in ("create", "modify", "preserve")] for stage in plan.stages]


def test_tasks_become_stages():
    assert [(stage.id, stage.needs) for stage in PLAN.stages] == [("T-001", ()), ("T-002", ("T-001",))]
    assert lists(PLAN) == [[["src/bucket.py"], ["src/settings.py"], ["migrations"]], [[], ["src/app.py"], []]]
    assert PLAN.stages[0].prompt.startswith("## Objective\n\nCount requests")
    assert compile(EXAMPLE / SPEC) == compile(EXAMPLE.parent) == PLAN


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.replace("2026-01-05", '"2026-01-05"').rstrip(),
        lambda text: text.replace("pending", "in-progress"),
    ],
)
def test_a_resaved_directory_is_the_same_plan(tmp_path, save):
    assert compile(spec_in(tmp_path, **{name: save(text) for name, text in FILES.items()}), strict=True) == PLAN


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("- `", "* `"),
        ("- `", "1. `./"),
        ("- `", "- [ ] `"),
        ("## Files", "FILES\n-----"),
        ("### Create", "### create (new files) ###"),
        ("### Modify\n", "### Modify\n\n```md\n### Preserve\n- `src/bucket.py`\n```\n\n- _none_\n"),
        ("### Preserve (do not touch)", "**Preserve:**"),
        ("### Preserve", "#### Preserve"),
        ("### Modify\n", "### Modify\n\n#### Back end\n"),
        ("gains the rate", "see `b.py:14`"),
        ("title: Token bucket", "title: no"),
    ],
)
def test_hand_edits_read_the_same(tmp_path, old, new):
    assert lists(compile(spec_in(tmp_path, (FIRST, old, new)), strict=True)) == lists(PLAN)


@pytest.mark.parametrize(
    ("name", "old", "new", "code"),
    [
        (FIRST, "---\nid", "id", "invalid-syntax"),
        (FIRST, "title: Token bucket", "title: a: b", "invalid-syntax"),
        (FIRST, "title: Token bucket", "title: !!python/object/apply:os.getcwd []", "invalid-syntax"),
        (FIRST, "title:", "dependsOn: []\ntitle:", "duplicate-key"),
        (FIRST, "title:", BOMB + "title:", "limit-exceeded"),
        (FIRST, "title:", "a: &a [*a]\ntitle:", "limit-exceeded"),
        (FIRST, "title:", "a: " + "[" * 2000 + "\ntitle:", "limit-exceeded"),
        (STORY, "id: US-001", "id: 1", "invalid-shape"),
        (SPEC, "1.0.0", "2.0.0", "unsupported-version"),
        (FIRST, "1.0.0", "1.7.0", "unsupported-version"),
        (SECOND, "id: T-002", "id: T-001", "duplicate-stage"),
        (STORY, "specId: SPEC-001", "specId: SPEC-002", "unknown-reference"),
        (SECOND, "[T-001]", "T-001", "invalid-shape"),
        (SECOND, "[T-001]", "[T-009]", "unknown-dependency"),
        (FIRST, "dependsOn: []", "dependsOn: [T-002]", "dependency-cycle"),
        (FIRST, "`src/bucket.py`", "`../bucket.py`", "unsafe-path"),
        (FIRST, "title:", "preserve: [{repositoryKey: other, path: /etc}]\ntitle:", "unsafe-path"),
        (FIRST, "title:", "preserve: [src/bucket.py]\ntitle:", "preserved-file-changed"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_is_reported_once_in_its_own_file(tmp_path, name, old, new, code):
    folder = spec_in(tmp_path, (name, old, new))
    assert [(found.code, found.file) for found in errors(folder)] == [(code, str(folder / name))]


@pytest.mark.parametrize(
    ("edits", "files", "expected"),
    [
        ([(FIRST, "status: pending", "status: outstanding")], {}, ["schema-drift"]),
        ([(FIRST, "slug: bucket", "slug: pail")], {}, ["schema-drift"]),
        ([(FIRST, "storyId: US-001\n", "")], {}, ["schema-drift"]),
        ([(SECOND, "[T-001]", "[T-001, T-001]")], {}, ["duplicate-dependency"]),
        ([(SECOND, "[T-001]", "[]"), (SECOND, "src/app.py", "src/")], {}, ["unordered-writes"]),
        ([(SECOND, "src/app.py", "src/settings.py")], {}, []),
        ([(SECOND, "src/app.py", "migrations/1.sql")], {}, ["unordered-writes"]),
        ([(FIRST, "- `migrations/`", "- The `src/bucket.py` API")], {}, ["incomplete-spec"]),
        ([(FIRST, "## Objective", "```\n## Objective\n```")], {}, ["incomplete-spec"]),
        ([], {"tasks/T-001-error-report.md": "---\nid: T-001\n---\n"}, ["already-run"]),
        *[
            ([(FIRST, "### Preserve (do not touch)", title)], {}, ["incomplete-spec"])
            for title in ("## Preserve", "### Keep", "#### Do not touch")
        ],
        ([(FIRST, "`src/bucket.py`", "`src/bucket.py`, `src/pail.py`")], {}, ["incomplete-spec"]),
        ([], {"tasks/US-001/T-003.md": ""}, ["schema-drift"]),
        ([], {".pipeline-shipped": b"\xff"}, ["already-run"]),
        ([], {"tasks/t-003.md": "", "tasks/._T-001.md": b"\xff", "qa-report.md": ""}, ["schema-drift"]),
    ],
)
def test_warnings(tmp_path, edits, files, expected):
    assert [found.code for found in compile(spec_in(tmp_path, *edits, **files)).warnings] == expected


@pytest.mark.filterwarnings("error")
def test_reading_yaml_neither_warns_nor_touches_the_warning_filters(tmp_path, monkeypatch):
    folder = spec_in(tmp_path, (FIRST, "title: ", "title: &a "), (FIRST, "slug: ", "slug: &a "))
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        plan = compile(folder)
    assert plan == PLAN


def test_a_place_is_a_line_and_column_of_the_users_file(tmp_path):
    folder = spec_in(tmp_path, (SECOND, "[T-001]", "[T-001, T-007]"), (SECOND, "src/app.py", "/app.py"))
    lines = (folder / SECOND).read_text().splitlines()
    assert [lines[found.line - 1][found.column - 1 :] for found in errors(folder)] == ["T-007]", "/app.py`"]


@pytest.mark.parametrize(
    "missing", [{SPEC: None}, {STORY: None}, {FIRST: None, SECOND: None}, {"SPEC-002.md": FILES[SPEC]}]
)
def test_layout(tmp_path, missing):
    assert codes(spec_in(tmp_path, **missing)) == ["invalid-layout"]


@pytest.mark.parametrize("name", [FIRST, "tasks", SPEC])
def test_a_link_out_of_the_directory_is_refused(tmp_path, name):
    folder = spec_in(tmp_path)
    (folder / name).rename(tmp_path / "outside")
    (folder / name).symlink_to(tmp_path / "outside")
    assert codes(folder) == ["unsafe-path"]


def test_a_pipe_or_a_broken_link_is_not_opened(tmp_path):
    folder = spec_in(tmp_path)
    os.mkfifo(folder / "tasks/T-003.md")
    (folder / "tasks/T-004.md").symlink_to("gone.md")
    assert codes(folder) == ["invalid-layout"] * 2


def test_a_folder_of_specs(command, project):
    specs = spec_in(project / ".planr/specs").parent
    other = {name.replace("SPEC-001", "SPEC-002"): text.replace("SPEC-001", "SPEC-002") for name, text in FILES.items()}
    write_files(specs / "SPEC-002-rate-limits", other)
    assert [(stage.id, stage.needs) for stage in compile(specs).stages][2:] == [
        ("SPEC-002.T-001", ()),
        ("SPEC-002.T-002", ("SPEC-002.T-001",)),
    ]
    status, output, _ = command("--format", "json", ".planr/specs", f".planr/specs/{EXAMPLE.name}/{FIRST}")
    assert (status, [json.loads(line)["source"][13:21] for line in output.splitlines()]) == (
        0,
        ["SPEC-001", "SPEC-002"],
    )


@settings(max_examples=200)
@given(
    st.sampled_from(list(FILES)),
    st.integers(0, 330),
    st.integers(0, 12),
    st.lists(
        st.sampled_from(
            [*"\n:-[]{}&*!|>'\"`#?%\t\x00 1", "!!int ", "!!bool ", ".nan", "0x", "\\ud800", "\n---\n", "\u2028"]
        ),
        max_size=4,
    ),
)
def test_fuzz(tmp_path_factory, name, start, length, parts):
    text = FILES[name][:start] + "".join(parts) + FILES[name][start + length :]
    folder = spec_in(tmp_path_factory.getbasetemp(), **{name: text})
    with suppress(ExecutionPlanRejected):
        compile(folder).lock()
    assert all(found.to_dict()["file"].startswith(str(folder)) for found in diagnostics(folder))
