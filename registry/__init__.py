"""The registry holds the kinds of artifact and the gates between them, and decides what may enter a slot."""

from plan_compiler.base.errors import RegistryError
from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.registry import Registry

__all__ = ["Gate", "Kind", "Registry", "RegistryError"]
