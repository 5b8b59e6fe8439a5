"""This test runs examples/end_to_end.py on the real LangGraph and a real Temporal server."""

import subprocess
import sys

import pytest
from plans import ROOT

from plan_compiler import Lock


@pytest.mark.parametrize("has_temporal", [False, True])
def test_the_example_goes_from_goal_to_done(project, request, has_temporal):
    address = [request.getfixturevalue("temporal")] if has_temporal else []
    words = [sys.executable, ROOT / "examples/end_to_end.py", "lock.json", *address]
    output = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    wanted = ["draft 1: The plan was rejected", "draft 2: accepted", Lock.read("lock.json").digest, "LangGraph: done"]
    assert [part for part in [*wanted, *["Temporal: done"] * has_temporal] if part not in output] == []
