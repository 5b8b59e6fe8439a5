from plan_compiler.registry.validation import Refused as Refused
