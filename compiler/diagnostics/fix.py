"""A fix is a JSON Patch with a description. The functions here write the operations of a patch."""

from functools import cached_property

from attrs import frozen

from plan_compiler.base.json_values import Json, Keys, plain_copy, pointer


@frozen(slots=False)
class Fix:
    description: str
    #: The patch follows RFC 6902, and applies to the plan as written.
    patch: list[dict[str, Json]]

    @cached_property
    def _patch_text(self) -> str:
        return repr(self.patch)

    def __hash__(self) -> int:
        return hash(self._patch_text)

    def under(self, root: Keys) -> "Fix":
        """Return the same fix for a plan that stands under these keys."""
        patch = [
            step | {key: pointer(root) + step[key] for key in ("from", "path") if key in step} for step in self.patch
        ]
        return Fix(self.description, patch)

    def apply_in_place(self, data: Json) -> Json:
        import jsonpatch

        return jsonpatch.apply_patch(data, plain_copy(self.patch), in_place=True)


def add(keys: Keys, value: Json) -> dict[str, Json]:
    return {"op": "add", "path": pointer(keys), "value": value}


def replace(keys: Keys, value: Json) -> dict[str, Json]:
    return {"op": "replace", "path": pointer(keys), "value": value}


def remove(keys: Keys) -> dict[str, Json]:
    return {"op": "remove", "path": pointer(keys)}


def move(origin: Keys, keys: Keys) -> dict[str, Json]:
    return {"op": "move", "from": pointer(origin), "path": pointer(keys)}
