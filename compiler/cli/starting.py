"""`--init` writes a project that `plan-run` can finish with no key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import tomlkit

from plan_compiler.base.files import write_atomically
from plan_compiler.registry.config import BUNDLED_CONFIG, CONFIG_NAME

_STARTER: Final = Path(__file__).parent / "starter"
_DONE_BY_TOOLS: Final = ("analysis", "test_report")


def init() -> Iterator[str]:
    """Write each file that is not there yet, and yield a line for each file."""
    config: Any = tomlkit.parse(BUNDLED_CONFIG.read_bytes())
    schemas = [str(kind["schema"]) for kind in config["kinds"].values()]
    for kind in _DONE_BY_TOOLS:
        config["kinds"][kind]["idempotent"] = tomlkit.item(True).comment("its tool can safely run again")
    contents = {name: (BUNDLED_CONFIG.parent / name).read_bytes() for name in schemas}
    contents |= {f"tools/{tool.name}": tool.read_bytes() for tool in sorted(_STARTER.glob("tools/*.py"))}
    # The config comes after its schemas and tools, so that it never names one that is not there.
    contents[CONFIG_NAME] = config.as_string().encode() + (_STARTER / "workers.toml").read_bytes()
    contents["plan.json"] = (_STARTER / "plan.json").read_bytes()
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        try:
            write_atomically(Path(name), content, replace=False)
            yield f"wrote {name}"
        except FileExistsError:
            yield f"kept {name}, which exists"
    yield "next: plan-compile --explain plan.json"
    yield "then: plan-run start first plan.json"
