import os
import signal
import socket
import subprocess
import time

import pytest
from hypothesis import HealthCheck, settings
from systems import posix_only
from tools import program

from plan_compiler.cli.main import main

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# In the background or under nohup these are ignored, and a child that a test means to stop would inherit that.
for stop in (getattr(signal, name) for name in ("SIGINT", "SIGHUP") if hasattr(signal, name)):
    if signal.getsignal(stop) == signal.SIG_IGN:
        signal.signal(stop, signal.default_int_handler if stop == signal.SIGINT else lambda *_: None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working directory, marked as a repository's root so that no config above it is found."""
    folder = tmp_path / "project"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def command(project, capsys):
    """Runs `plan-compile` in `project`, and gives its status, output and errors."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def temporal():
    """The address of a Temporal development server."""
    executable = program("temporal", "conda-forge's temporalio-cli")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [executable, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            probing = [
                executable,
                "operator",
                "namespace",
                "describe",
                "-n",
                "default",
                "--address",
                f"127.0.0.1:{port}",
            ]
            for _ in range(100):
                if subprocess.run(probing, capture_output=True, check=False).returncode == 0:
                    break
                time.sleep(0.3)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


# Tests that run bash, or make a named pipe or a symbolic link, which takes a privilege on Windows.
NEED_POSIX = (
    "test_docs.py::test_examples",
    "test_openplanr.py::test_a_link_out_of_the_directory_is_refused",
    "test_openplanr.py::test_a_pipe_or_a_broken_link_is_not_opened",
)


# Modules whose tests start programs or servers, wait for the clock, or draw many random cases.
SLOW = (
    "*/differential/test_*",
    "*/inbox/test_serving.py",
    "*/inbox/test_from_mail_to_audit.py",
    "*/test_architect_tools.py",
    "*/test_commands.py",
    "*/test_commit_hook.py",
    "*/test_conformance*",
    "*/test_docs.py",
    "*/test_engines.py",
    "*/test_langgraph*",
    "*/test_language_models.py",
    "*/test_output_files.py",
    "*/test_page_of_a_run.py",
    "*/test_plan_run*",
    "*/test_*postgres.py",
    "*/test_python_config.py",
    "*/test_random_*",
    "*/test_refunds_example.py",
    "*/test_revisions_keep_gates.py",
    "*/test_shortcuts.py",
    "*/test_temporal*",
    "*/test_whole_replies.py",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "engine", "temporal"} & set(item.fixturenames) or any(map(item.path.match, SLOW)):
            item.add_marker(pytest.mark.slow)
        if f"{item.path.name}::{item.originalname}" in NEED_POSIX:
            item.add_marker(posix_only)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    # CI installs every optional tool, so a skip there would hide a test.
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
