import pytest
from office import Mailbox, Office


@pytest.fixture
def office(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return Office(project)


@pytest.fixture
def mailbox(office):
    with Mailbox().listening() as box:
        office.notify_by(box.port)
        yield box
