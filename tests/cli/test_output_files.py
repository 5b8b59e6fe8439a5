"""Nothing that the command writes is lost, half written, or put in the place of something else."""

import errno
import json
import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomlkit
from plans import ROOT, review_loop, write_files
from systems import posix_only

from plan_compiler import Lock, LockError, compile

GOOD = json.dumps(review_loop())
BROKEN, MENDED = (
    json.loads((ROOT / "examples/undeclared-verdict" / name).read_text()) for name in ("plan.json", "corrected.json")
)
WRITERS = ["--fix good.json", "--emit dot good.json", "--emit lock good.json", "--print schema"]
ENCODINGS = [(f"utf-{name}", mark) for name in ("8", "16-le", "16-be", "32-le", "32-be") for mark in ("", "\ufeff")]
SYNTAXES = {"json": lambda data: json.dumps(data, indent=2) + "\n", "toml": tomlkit.dumps}


@pytest.fixture(autouse=True)
def files(project):
    write_files(project, {"good.json": GOOD})


def shell(line, before="", **environment):
    script = f'{before}\nexec "$0" -m plan_compiler {line}'
    words = ["sh", "-c", script, sys.executable]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | environment, check=False)


def entry_point(setup, *arguments):
    """As the installed script starts it."""
    module, name = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["plan-compile"].split(":")
    program = f"""import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
{setup}
from {module} import {name}
sys.exit({name}())"""
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("words", WRITERS)
@pytest.mark.parametrize("name", ["artifacts.config.toml", "schemas/kinds/analysis.json", "alias"])
@pytest.mark.parametrize("config", [[], ["--config", ROOT / "sample-config.toml"]])
def test_no_output_replaces_a_config_or_its_schemas(command, project, words, name, config):
    command("--init")
    (project / "alias").hardlink_to("artifacts.config.toml")
    write_files(project, {"good.json": json.dumps(MENDED)})
    before = (project / name).read_bytes()
    assert command(*words.split(), *config, "-o", name)[0] != 0
    assert (project / name).read_bytes() == before


@pytest.mark.parametrize("words", WRITERS)
@pytest.mark.parametrize("name", ["own.toml", "schemas/kinds/analysis.json"])
def test_a_config_of_any_name_is_kept(command, project, words, name):
    command("--init")
    (project / "artifacts.config.toml").rename("own.toml")
    status, _, problems = command(*words.split(), "--config", "own.toml", "-o", name)
    assert (status, "would be lost" in problems) == (2, True)


@pytest.mark.parametrize(("codec", "mark"), ENCODINGS)
def test_no_output_replaces_a_lock(command, project, codec, mark):
    content = (mark + compile(GOOD).lock().to_json()).encode(codec)
    (project / "lock").write_bytes(content)
    assert [command(*words.split(), "-o", "lock")[0] for words in WRITERS] == [2, 2, 0, 2]
    assert (project / "lock").read_bytes() == content


@pytest.mark.parametrize(("codec", "mark"), ENCODINGS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("syntax", SYNTAXES)
def test_fix_keeps_encoding_and_line_endings(command, project, codec, mark, ending, syntax):
    def spelt(text):
        return (mark + text.replace("\n", ending)).encode(codec)

    plan, text = project / f"p.{syntax}", SYNTAXES[syntax](BROKEN | {"goal": "größe"})
    plan.write_bytes(text.encode())
    mended = command("--fix", plan)[1]
    plan.write_bytes(spelt(text))
    assert command("--fix", plan, "-o", plan)[0] == 0
    assert plan.read_bytes() == spelt(mended) != spelt(text)


@pytest.mark.parametrize(("data", "returns"), [(BROKEN, 0), (MENDED, 2)])
def test_fix_gives_mixed_line_endings_the_commonest_unless_nothing_changes(command, project, data, returns):
    (project / "p.toml").write_bytes(b"# one\r\n# two\n# three\r\n" + tomlkit.dumps(data).encode())
    assert command("--fix", "p.toml", "-o", "p.toml")[0] == 0
    assert (project / "p.toml").read_bytes().count(b"\r") == returns


@pytest.mark.parametrize("data", [BROKEN, MENDED])
@pytest.mark.parametrize(("syntax", "loads"), [("json", json.loads), ("toml", tomllib.loads)])
def test_fix_prints_no_control_character(command, project, data, syntax, loads):
    goal = "é \x7f\x9b2J \u202e \u2028 \U000e0041 ##[error]"
    text = SYNTAXES[syntax](data | {"goal": "GOAL"}).replace("GOAL", goal.replace("\x7f", "\\u007f"))
    (project / f"p.{syntax}").write_bytes(text.encode())
    output = command("--fix", f"p.{syntax}")[1]
    assert (output.replace("\n", "").isprintable(), "##[" in output, loads(output)["goal"]) == (True, False, goal)


def test_fix_does_not_change_a_string_in_order_to_show_it(command, project):
    (project / "p.toml").write_bytes(tomlkit.dumps(MENDED | {"goal": "G"}).replace('"G"', "'\x9b'").encode())
    assert command("--fix", "p.toml")[:2] == (2, "")
    assert command("--fix", "p.toml", "-o", "q.toml")[0] == 0


@pytest.fixture
def no_hard_links(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    return refuse


def test_init_needs_no_hard_links(command, no_hard_links):
    assert (command("--init")[0], command("plan.json")[0], "wrote" in command("--init")[1]) == (0, 0, False)


def test_without_hard_links_one_lock_wins(project, no_hard_links):
    def write(lock):
        try:
            lock.write("lock")
        except LockError:
            return None
        return lock.digest

    locks = [compile(review_loop() | {"goal": goal}).lock() for goal in "ab"] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(filter(None, pool.map(write, locks))) == [Lock.read("lock").digest] * 4
    assert sorted(path.name for path in project.iterdir()) == [".git", "good.json", "lock"]


def test_without_hard_links_a_failed_write_leaves_nothing(command, project, no_hard_links, monkeypatch):
    monkeypatch.setattr(os, "replace", no_hard_links)
    assert command("--emit", "lock", "good.json", "-o", "lock")[0] == 2
    assert sorted(path.name for path in project.iterdir()) == [".git", "good.json"]


@posix_only
@pytest.mark.parametrize(
    "line",
    ["--emit lock -o /dev/stdout >>log", "--emit dot -o /dev/stderr 2>>log", "--fix -o /dev/fd/5 5>>log"],
)
def test_a_log_is_appended_to(project, line):
    write_files(project, {"log": "earlier\n"})
    assert shell(f"good.json {line}").returncode == 0
    log = (project / "log").read_text()
    assert (log.startswith("earlier\n"), "review" in log) == (True, True)


@posix_only
def test_a_document_and_its_diagnostics_may_share_one_file(project):
    assert shell("good.json --emit dot -o /dev/stdout >log 2>&1").returncode == 0
    first, second, *_ = (project / "log").read_text().splitlines()
    assert ("accepted" in first, second.startswith("digraph")) == (True, True)


@posix_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("line", ["--print rules", "--help"])
def test_a_short_write_is_an_error(line, unbuffered):
    done = shell(f"{line} >out", "ulimit -f 1", PYTHONUNBUFFERED=unbuffered, PYTHONDONTWRITEBYTECODE="1")
    assert (done.returncode, done.stderr.count("\n"), "File too large" in done.stderr) == (2, 1, True)


@posix_only
@pytest.mark.parametrize(
    ("line", "status", "problems"),
    [
        ("- <&-", 2, "plan-compile: standard input: is closed\n"),
        ("good.json >&-", 2, "plan-compile: standard output: is closed\n"),
        ("missing.json 2>&-", 2, ""),
        ("--emit lock good.json -o lock <&- >&- 2>&-", 0, ""),
    ],
)
def test_closed_streams(line, status, problems):
    done = shell(line)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", problems)


@posix_only
def test_emit_keeps_a_plan_that_comes_on_standard_input(project):
    assert shell("--emit dot - -o good.json <good.json").returncode == 2
    assert (project / "good.json").read_text() == GOOD


@posix_only
def test_ctrl_c_while_the_package_loads_is_quiet():
    hook = "lambda event, about: event == 'import' and about[0] == 'attrs' and signal.raise_signal(signal.SIGINT)"
    done = entry_point(f"sys.addaudithook({hook})", "good.json")
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


@posix_only
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_during_a_write_leaves_nothing(project, name, status):
    done = entry_point(f"os.fsync = lambda _: signal.raise_signal(signal.{name})", "--fix", "good.json", "-o", "out")
    assert (done.returncode, done.stderr) == (status, "")
    assert sorted(path.name for path in project.iterdir()) == [".git", "good.json"]
