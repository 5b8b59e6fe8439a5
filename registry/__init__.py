"""The config: kinds of artifact, the gates between them, and what may enter a slot."""

from plan_compiler.base.errors import RegistryError
from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kind_checks import is_action
from plan_compiler.registry.kind_rules import Limit, Parameter, Requirement
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.project import Person, Project
from plan_compiler.registry.registry import Registry

__all__ = [
    "Gate",
    "Kind",
    "Limit",
    "Parameter",
    "Person",
    "Project",
    "Registry",
    "RegistryError",
    "Requirement",
    "is_action",
]
