"""The prompt tells what each kind takes, and its examples use a kind only for what it is."""

from support_team import record, team

from plan_compiler import ExecutionPlanCompiler, Kind, Registry, compile
from plan_compiler.architect.examples import example_plans


def test_the_prompt_gives_parameters_and_instructions():
    prompt = ExecutionPlanCompiler(team()).prompt("A goal")
    wanted = [
        "Parameters: `refund` (a slot of kind `refund`) and `ticket` (an item of `tickets` in kind `export`).",
        "It takes nothing",
        "Its stages need no `prompt`",
        "lists one slot for each",
        "A stage fails unless `refund.amount` <= `ticket.total`",
        '"Over 500 needs a manager": Each `payment`',
    ]
    assert [phrase for phrase in wanted if phrase not in prompt] == []


def test_an_example_reaches_the_action_with_its_parameters_and_lets_an_item_fail():
    plans = [compile(plan, registry=team(), strict=True) for plan in example_plans(team())]
    (paying,) = (plan for plan in plans if "payment" in plan.kinds)
    assert any(stage.at_least for stage in paying.stages) and any(stage.router for stage in paying.stages)
    assert {stage.prompt for plan in plans for stage in plan.stages if stage.kind == "approval"} == {""}


def test_a_tool_is_never_told_to_write_or_mend_and_a_flag_makes_no_check():
    kinds = {
        "sum": Kind(record(total="number", rounded="boolean"), llm_emitted=False),
        "audit": Kind(record(passed="boolean"), decides="passed"),
        "wipe": Kind({}, llm_emitted=False),
    }
    (plan,) = example_plans(Registry(kinds))
    assert [(stage["kind"], stage["prompt"]) for stage in plan["stages"]] == [("sum", "Carry out the sum step.")]


def test_kinds_that_need_each_other_give_no_example():
    assert example_plans(Registry({"hen": Kind({}, takes={"egg": "egg"}), "egg": Kind({}, takes={"hen": "hen"})})) == []
