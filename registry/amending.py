"""A registry that differs from another in a few settings."""

from typing import Any

from plan_compiler.registry.registry import Registry


def amended(registry: Registry, **changes: Any) -> Registry:
    """Return a registry to judge plans by, with some settings changed. It has no workers, as its kinds may differ."""
    return Registry(**registry.__getstate__() | {"workers": {}} | changes)
