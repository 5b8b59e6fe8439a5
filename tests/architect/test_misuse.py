"""A caller's slip is named for what it is."""

import pytest
from plans import BUNDLED, chain, stage

from plan_compiler import ExecutionPlanCompiler

COMPILER = ExecutionPlanCompiler(BUNDLED)
FIRST = chain(stage("a", prompt="Read the logs."))


def test_inputs_without_kinds_are_named():
    with pytest.raises(TypeError, match="`inputs` must map each slot"):
        COMPILER.compile(FIRST, inputs=["ticket"])


def test_a_parsed_reply_is_not_blamed_on_async():
    with pytest.raises(TypeError, match="not dict; return the text"):
        COMPILER.draft("g", lambda _: FIRST)
