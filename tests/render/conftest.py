import json

import pytest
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
