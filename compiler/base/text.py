"""These names have moved to `files`."""

from plan_compiler.base.files import MAX_BYTES, NotText, decode, odd_character, read_capped, unique_keys

__all__ = ["MAX_BYTES", "NotText", "decode", "odd_character", "read_capped", "unique_keys"]
