"""The texts that are handed to a plan's author."""

from importlib.resources import files


def bundled_text(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
