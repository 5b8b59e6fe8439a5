"""Small distinctions that a run must keep."""

import pytest
from groups import KINDS, REGISTRY, TODO, finish, for_each, parallel
from plans import chain, equals, negation, plan, record, review_loop, stage
from pydantic import BaseModel, field_validator

from plan_compiler import Lock, LockError, Registry, compile


def ending(condition, schema, value):
    data = plan([stage("a", "any")], ("a", "done", condition), ("a", "failed"))
    run = compile(data, registry=Registry({"any": record(x=schema)})).start()
    run.advance("a#1", {"x": value})
    return run.status


@pytest.mark.parametrize(
    ("wanted", "given", "is_equal"),
    [(True, True, True), (True, 1, False), (1, True, False), (False, 0, False), (1, 1.0, True)],
)
def test_a_number_is_no_boolean(wanted, given, is_equal):
    test, schema = equals("x", wanted), {"type": ["boolean", "number"]}
    ends = ending(test, schema, given), ending(negation(test), schema, given)
    assert ends == (("done", "failed") if is_equal else ("failed", "done"))


def test_a_default_limit_grows_with_the_largest_stated_in_its_loop():
    stages = [stage("a", max_visits=3), stage("b", "review_report")]
    edges = [("b", "done", equals("verdict", "pass")), ("b", "b", equals("summary", "again")), ("b", "a")]
    compiled = compile(plan(stages, ("a", "b"), *edges), registry=REGISTRY)
    assert [entry.max_visits for entry in compiled.stages] == [3, 30]


def test_a_resumed_input_is_not_validated_by_its_class_again():
    class Shout(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def louder(cls, text):
            return text + "!"

    data = chain(stage("a", needs=["said"]), inputs=[{"name": "said", "kind": "shout"}])
    compiled = compile(data, registry=Registry(KINDS | {"shout": Shout}))
    saved = compiled.start({"said": {"text": "hi"}}).to_dict()
    assert compiled.resume(saved).ready[0].inputs == {"said": {"text": "hi!"}}


def test_a_failure_names_its_item_in_each_list():
    stages = [for_each("outer", "inner"), for_each("inner", "a", "task", "files", "file"), stage("a")]
    compiled = compile(plan(stages, ("outer", "done"), inputs=TODO), registry=REGISTRY)
    run = compiled.start({"todo": {"tasks": [{"size": "small", "files": ["x", "y"]}]}})
    reason = finish(run, lambda step: "broke" if step.item == (0, 1) else None).reason
    assert "in item 0, stage `inner` failed: in item 1, " in reason


def test_ready_steps_are_equal_only_to_the_same_steps():
    data = plan([parallel("both", "a", "b"), stage("a"), stage("b")], ("both", "done"))
    ready = compile(data, registry=REGISTRY).start().ready
    assert [ready == other for other in (list(ready), ready[::-1], (), None)] == [True, False, False, False]


def test_a_lock_that_is_not_json_data_is_a_lock_error():
    stored = compile(review_loop(), registry=REGISTRY).lock().to_dict()
    with pytest.raises(LockError, match="revision"):
        Lock.from_dict(stored | {"revision": {1}})
