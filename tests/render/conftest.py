import json

import pytest
from browsers import DESKTOP, Tab, chromium, dark_firefox
from plans import write_files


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


@pytest.fixture(scope="module", params=[chromium, dark_firefox], ids=["chromium", "firefox"])
def browser(request):
    with request.param() as driver:
        yield Tab(driver)


@pytest.fixture
def opened(browser, emitted, project):
    """The page may not raise, load anything, or be wider than its window."""

    def show(*arguments, size=DESKTOP, **options):
        write_files(project, {"page.html": emitted("html", *arguments, **options)})
        browser.open(project / "page.html", size)
        assert browser.run("return [innerWidth, document.documentElement.scrollWidth]") == [size[0]] * 2
        return browser

    browser.errors.clear()
    yield show
    assert (browser.errors, browser.run("return performance.getEntriesByType('resource').length")) == ([], 0)
