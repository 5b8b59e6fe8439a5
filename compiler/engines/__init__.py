"""Three engines run a plan, each as a loop around `driver.py`. LangGraph and Temporal each need their extra."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plan_compiler.engines.ledger import Ledger
    from plan_compiler.engines.loop import Loop
else:

    def __getattr__(name):
        """Load these on first use, so that `Policy` costs no database."""
        if name in __all__:
            return getattr(import_module(f"{__name__}.{name.lower()}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Ledger", "Loop"]
