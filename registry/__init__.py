"""The kinds of artifact, the gates between them, and what a kind's schema says of a field."""

from plan_compiler.base.errors import RegistryError
from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.registry import Registry

__all__ = ["Gate", "Kind", "Registry", "RegistryError"]
