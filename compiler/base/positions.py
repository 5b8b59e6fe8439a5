"""These names have moved to `source`."""

from plan_compiler.base.source import Position

__all__ = ["Position"]
