"""A test that asks for `engine` runs on each of the three engines."""

from itertools import count

import pytest
from langgraph_adapter import LangGraph
from local_adapter import Local
from temporal_adapter import Temporal

ENGINES = {"local": Local, "langgraph": LangGraph, "temporal": Temporal}


@pytest.fixture(params=ENGINES)
def engine(request, tmp_path):
    """Each call of this makes an engine with a run of its own."""
    address, numbers = request.getfixturevalue("temporal") if request.param == "temporal" else None, count()
    return lambda *given, **keys: ENGINES[request.param](tmp_path / str(next(numbers)), address, *given, **keys)
