import json

import pytest
from plans import write_files
from playwright.sync_api import sync_playwright
from tools import program


# Playwright keeps an event loop running, which must not outlive the module: other tests start their own.
@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    executable = program("chromium", "your system's chromium package")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def emitted(command, project):
    """The output for a path, or for a plan given as data. The folder `texts` has a kind `k` with a field `text`."""
    config = '[kinds.k]\nschema = { type = "object", properties = { text = { type = "string" } } }'

    def emit(language, source, *flags, folder="."):
        if isinstance(source, dict):
            write_files(project, {"texts/artifacts.config.toml": config, f"{folder}/p.json": json.dumps(source)})
            source = f"{folder}/p.json"
        status, output, errors = command("--emit", language, source, *flags)
        assert status in (0, 1), errors
        return output

    return emit
