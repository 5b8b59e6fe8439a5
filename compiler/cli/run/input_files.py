"""Read what `--input` names, and find the kind of an input for which no plan exists yet."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from plan_compiler.base.errors import InvalidArtifact
from plan_compiler.base.files import MAX_BYTES, NotText, decode, odd_character, read_capped, unique_keys
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import names, one_of, printable, quote
from plan_compiler.cli.console import UsageError
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.admission import admit_fresh
from plan_compiler.registry.demands import demands_on
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.step import refusals_for


def text_in(content: bytes, source: str) -> str:
    if len(content) > MAX_BYTES:
        raise UsageError(f"{source}: it is over {MAX_BYTES // 2**20} MiB")
    try:
        return decode(content)
    except NotText as error:
        raise UsageError(f"{source}: {error}; save it as UTF-8") from None


def value_in(text: str, kind: Kind, source: str) -> Json:
    """Read JSON. For a kind that is a string, the text may also be that string as it stands."""
    try:
        value = json.loads(text, object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        if kind.schema.is_string:
            return text
        raise UsageError(f"{source} does not parse as JSON: {error}{odd_character(error)}") from None
    return text if kind.schema.is_string and not isinstance(value, str) else value


@frozen
class InputFile:
    """One `--input SLOT[:KIND]=FILE` that has been read."""

    slot: str
    stated_kind: str
    path: str
    text: str

    def value_as(self, kind: Kind, *, quietly: bool = False) -> Json:
        if kind.schema.is_string or not self.path.lower().endswith((".csv", ".tsv")):
            return value_in(self.text, kind, self.path)
        # Few runs start from a spreadsheet, so the others do not load its reader.
        from plan_compiler.cli.run.spreadsheets import BadSheet, artifact_in

        try:
            artifact, left_out = artifact_in(self.text, kind.schema.unicode_shape)
        except BadSheet as error:
            raise UsageError(f"{self.path}: {error}") from None
        if left_out and not quietly:
            note = f"{self.path}: left out, since the kind has no such field: {names(left_out)}"
            print(printable(note), file=sys.stderr)
        return artifact

    def kind_in(self, registry: Registry) -> str:
        """Return the kind that is stated, or the one named like its slot, or else the only one that the file fits."""
        if name := self.stated_kind or (self.slot if self.slot in registry.kinds else ""):
            if name not in registry.kinds:
                raise UsageError(f"--input {self.slot}: {quote(name)} is no kind; use {one_of(registry.kinds)}")
            self._require_fit(name, registry)
            return name
        fitting = []
        for name in registry.kinds:
            with suppress(InvalidArtifact, UsageError):
                self._require_fit(name, registry)
                fitting.append(name)
        if len(fitting) != 1:
            found = f"fits the kinds {names(fitting)}" if fitting else "fits no kind of the config"
            raise UsageError(f"{self.path} {found}; say which is meant, with --input {self.slot}:KIND={self.path}")
        return fitting[0]

    def _require_fit(self, name: str, registry: Registry) -> None:
        kind = registry.kinds[name]
        with refusals_for(self.slot, name):
            admit_fresh(kind.schema, self.value_as(kind, quietly=True), demands_on(name, kind, registry.gates, ()))


def read_input_files(arguments: Iterable[str]) -> dict[str, InputFile]:
    files = {}
    for argument in arguments:
        target, _, path = argument.partition("=")
        slot, _, kind = target.partition(":")
        if not (slot and path):
            raise UsageError(f"--input takes SLOT=FILE, not {quote(argument)}")
        if slot in files:
            raise UsageError(f"--input fills {quote(slot)} twice")
        files[slot] = InputFile(slot, kind, path, text_in(read_capped(Path(path)), path))
    return files


def inputs_for(plan: CompiledPlan, files: Mapping[str, InputFile]) -> dict[str, Json]:
    """Return the plan's inputs, once each is known to be there and to fit its kind."""
    kinds = {entry.name: entry.kind for entry in plan.inputs}
    for slot, file in files.items():
        if slot not in kinds:
            raise UsageError(f"the plan takes no input {quote(slot)}; it takes {names(kinds)}")
        if file.stated_kind not in ("", kinds[slot]):
            raise UsageError(
                f"the plan's input {quote(slot)} is a {quote(kinds[slot])}, not a {quote(file.stated_kind)}"
            )
    if missing := [slot for slot in kinds if slot not in files]:
        raise UsageError(f"the plan needs the input {names(missing)}; give each with --input SLOT=FILE")
    inputs = {slot: file.value_as(plan.kinds[kinds[slot]]) for slot, file in files.items()}
    plan.start(inputs)
    return inputs
