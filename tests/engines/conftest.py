"""A test that asks for `engine` runs on each of the three engines."""

from importlib import import_module
from itertools import count

import pytest

ENGINES = {"local": "Local", "langgraph": "LangGraph", "temporal": "Temporal"}


@pytest.fixture(params=ENGINES)
def engine(request, tmp_path):
    """Each call of this makes an engine with a run of its own."""
    adapter = getattr(import_module(f"{request.param}_adapter"), ENGINES[request.param])
    address, numbers = request.getfixturevalue("temporal") if request.param == "temporal" else None, count()
    return lambda *given, **keys: adapter(tmp_path / f"run-{next(numbers)}", address, *given, **keys)
