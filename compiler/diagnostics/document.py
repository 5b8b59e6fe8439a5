"""A plan's data, with a way back from any part of it to its place in the text."""

from collections.abc import Callable
from typing import Literal

from attrs import frozen

from plan_compiler.base.json_values import Json, Keys
from plan_compiler.base.source import Position, Source, Span
from plan_compiler.diagnostics.faults import Fault


@frozen
class Document:
    data: Json
    syntax: Literal["json", "toml"] = "json"
    source: Source | None = None
    positions: Callable[[], Position] | None = None
    repeated_keys: tuple[Fault, ...] = ()
    #: In the text, `data` stands under these keys, as in {"plan": {...}}.
    root: Keys = ()

    def span(self, keys: Keys, at_key: bool = False) -> Span | None:
        if self.source is None or self.positions is None:
            return None
        try:
            return Span(self.source, *self.positions().find((*self.root, *keys), at_key))
        except RecursionError:
            # Text refused for its depth may be too deep to scan.
            return Span(self.source, 0, 0)

    @property
    def is_wrapped(self) -> bool:
        """Say whether prose, a code fence or an outer object stands around the JSON."""
        span = self.span(()) if self.syntax == "json" else None
        return span is not None and span.source.text[span.start : span.end] != span.source.text.strip()

    def span_of(self, fault: Fault) -> Span | None:
        return fault.span or (None if fault.keys is None else self.span(fault.keys, fault.at_key))

    def source_order(self) -> Callable[[Fault], tuple[str, list[int]]]:
        """Return a key that sorts faults as they stand in the text.

        JSON keeps its order in the data, which spares a scan.
        """
        places: dict[int, dict[str | int, int]] = {}

        def order(fault: Fault) -> tuple[str, list[int]]:
            if span := self.span_of(fault) if self.syntax == "toml" else fault.span:
                return span.source.file or "", [span.start]
            data, path = self.data, []
            for key in fault.keys or ():
                if isinstance(data, dict):
                    if id(data) not in places:
                        places[id(data)] = {name: place for place, name in enumerate(data)}
                    path.append(places[id(data)].get(key, len(data)))
                    data = data.get(key)
                elif isinstance(data, list) and isinstance(key, int):
                    path.append(key)
                    data = data[key]
            return "", path

        return order
