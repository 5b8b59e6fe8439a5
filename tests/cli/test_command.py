import json
import os
import re
import subprocess
import sys

import jsonschema
import pytest
import workloads
from plans import EXHAUSTED, FAILS, ROOT, chain, edge, review_loop, stage, write_files
from systems import posix_only
from tools import npm_file

from plan_compiler import __version__
from plan_compiler.cli.console import Progress

GOOD = json.dumps(review_loop())
BAD = GOOD.replace("review_report", "analysis")
PROGRAM = [sys.executable, "-m", "plan_compiler"]
HOSTILE = "\x1b[2J\n::error::x ##[error]y\r\u202e%0A"


@pytest.fixture(autouse=True)
def files(project):
    write_files(project, {"good.json": GOOD, "bad.json": BAD})


def test_each_plan_is_judged_on_its_own(command):
    status, output, problems = command("good.json", "missing.json", "bad.json")
    assert (status, problems) == (2, "plan-compile: missing.json: No such file or directory\n")
    assert output.endswith("3 plans: 1 accepted, 1 rejected, 1 not read\n")
    assert (command("good.json", "bad.json")[0], command("good.json", "good.json")[0]) == (1, 0)


def test_json_has_one_line_for_each_plan(command):
    good, bad = map(json.loads, command("--format", "json", "good.json", "bad.json")[1].splitlines())
    assert list(good) == ["source", "config", "ok", "digest", "diagnostics"]
    assert (good["ok"], good["digest"][:7], bad["ok"], bad["digest"]) == (True, "sha256:", False, None)
    assert " ".join(bad["diagnostics"][0]) == "code severity message help pointer stage file line column trace fix"


def test_only_the_first_twenty_diagnostics_have_details(command, project):
    write_files(project, {"p.json": json.dumps(workloads.with_a_missing_input_in_each_stage(30))})
    found = json.loads(command("--format", "json", "p.json")[1])["diagnostics"]
    assert [entry["trace"] is not None for entry in found] == [True] * 20 + [False] * 10


def test_a_long_line_is_shown_as_a_window(command):
    source, marker = command("bad.json")[1].splitlines()[2:4]
    assert len(source) < 140
    assert source[marker.index("^") :].startswith('"verdict"')


@pytest.mark.parametrize(
    "name", ["stopped-early/plan.json", "invented-kind/plan.json", "skipped-review/plan.json", "feature-v3.json", None]
)
def test_explain(command, project, name, snapshot):
    data = review_loop()
    data["stages"] += [{"id": "undo", "produces": "analysis"}, {"id": "redo", "produces": "write", "overwrites": True}]
    data["edges"] += [
        edge("write", "undo", EXHAUSTED),
        edge("write", "redo", FAILS),
        edge("undo", "failed"),
        edge("redo", "review"),
    ]
    command("--init")
    write_files(project, {"p.json": (ROOT / "examples" / name).read_text() if name else json.dumps(data)})
    assert command("--explain", "--config", "artifacts.config.toml", "p.json")[1] == snapshot


@pytest.mark.parametrize(
    "flags",
    [["--explain"], ["--format", "github"], ["--format", "json"], ["--format", "sarif"], ["--fix", "-o", "out.json"]],
)
@pytest.mark.parametrize("data", [chain(stage("a", kind=HOSTILE, needs=[HOSTILE]), goal=HOSTILE), {HOSTILE: 1}])
@posix_only
def test_text_from_a_plan_is_never_a_command(command, project, flags, data):
    write_files(project, {"a,b: c\n.json": json.dumps(data, ensure_ascii=False)})
    _, output, problems = command(*flags, "a,b: c\n.json")
    for line in (output + problems).split("\n"):
        assert line.isprintable()
        assert "##[" not in line
        assert not line.lstrip().startswith("::") or re.match(
            r"::error file=a%2Cb%3A c\\n\.json,line=1,col=\d+,title=[a-z-]+::", line
        )


def test_sarif_is_valid(command):
    schema = json.loads(npm_file("@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json").read_bytes())
    log = json.loads(
        command("--format", "sarif", "good.json", "bad.json", ROOT / "examples/skipped-review/plan.json", ".")[1]
    )
    jsonschema.validate(log, schema)
    results = log["runs"][0]["results"]
    assert [result["ruleId"] for result in results[:3]] == ["undeclared-field", "missing-input", "invalid-layout"]
    assert results[0]["locations"][0]["physicalLocation"]["region"]["startColumn"] == BAD.index('"verdict"') + 1


def test_init_gives_a_working_project_and_overwrites_nothing(command, project):
    write_files(project, {"schemas/kinds/analysis.json": "{}"})
    assert "kept schemas/kinds/analysis.json" in command("--init")[1]
    assert (project / "schemas/kinds/analysis.json").read_text() == "{}"
    assert command("--strict", "plan.json")[1] == f"plan.json: accepted (config: {project / 'artifacts.config.toml'})\n"


def test_print_uses_the_live_registry(command):
    def printed(*words):
        return command("--config", ROOT / "sample-config.toml", "--print", *words)[1]

    assert printed("prompt", "--goal", "Ship it").endswith("Ship it\n")
    assert "`deployment`" in printed("kinds")
    assert '"deployment"' in printed("response-format")
    validator = jsonschema.Draft202012Validator(json.loads(printed("schema")))
    assert (validator.is_valid(chain(stage("a", role="coder"))), validator.is_valid(chain(stage("a")))) == (True, False)
    assert command("--version")[1] == f"plan-compile {__version__}\n"


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--emit dot good.json bad.json",
        "-o x good.json",
        "--init good.json",
        "--scope a good.json",
        "--emit dot good.json -o good.json",
        "--emit dot good.json -o no/where",
        "--locked good.json good.json",
    ],
)
def test_bad_usage(command, project, words):
    status, _, problems = command(*words.split())
    assert (status, "plan-compile: " in problems) == (2, True)
    assert (project / "good.json").read_text() == GOOD


def test_standard_input_and_a_terminal_that_cannot_show_it():
    done = subprocess.run(
        [*PROGRAM, "-"],
        input=BAD.replace("verdict", "größe").encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        check=False,
    )
    assert (done.returncode, done.stderr, b"<stdin>:1:" in done.stdout) == (1, b"", True)


@posix_only
def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PROGRAM, "bad.json", "bad.json"], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@posix_only
@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_follows_the_terminal(no_color):
    ours, theirs = os.openpty()
    subprocess.run(
        [*PROGRAM, "good.json"], stdout=theirs, env=os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}, check=True
    )
    assert (b"\x1b[" in os.read(ours, 4096)) != bool(no_color)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("is_terminal", "seconds", "shown"), [(True, 5, "checked 1 of 9 plans\r"), (True, 0, ""), (False, 5, "")]
)
def test_progress_shows_on_a_terminal_once_it_takes_long(capsys, monkeypatch, is_terminal, seconds, shown):
    clock = iter([0, seconds])
    with monkeypatch.context() as patch:
        patch.setattr("time.monotonic", lambda: next(clock))
        patch.setattr(sys.stderr, "isatty", lambda: is_terminal)
        Progress(9).show(1)
    assert capsys.readouterr().err == shown
