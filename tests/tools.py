"""Programs and packages that some tests need. Without one, those tests skip and say how to get it."""

import shutil
from pathlib import Path

import pytest


def program(name, source):
    return shutil.which(name) or pytest.skip(f"`{name}` is not on the PATH; it comes with {source}")


def npm_file(path):
    found = Path(__file__).parent / "node_modules" / path
    return found if found.exists() else pytest.skip(f"{path} is missing; run `npm install --prefix tests`")
