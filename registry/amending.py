"""A registry that differs from another in a few settings."""

from typing import Any

from plan_compiler.registry.registry import Registry


def amended(registry: Registry, **changes: Any) -> Registry:
    return Registry(**registry.__getstate__() | changes)
