"""Reading and answering questions."""

import pytest
from office import Page, first_question, get, refund_plan, send, ticket
from support_team import record

from plan_compiler.engines.commands import Adopt, Answer, Cancel, Retry
from plan_compiler.inbox.web import PAGE_SIZE

APPROVE, REFUSE = {"0-choice": "Approve"}, {"0-choice": "Refuse"}


def answers(office, run):
    return [(result.by, result.artifact) for result in office.state(run).record.log if result.by]


def test_a_manager_reads_a_question_and_approves(office):
    office.start("monday", ticket(17))
    mary = office.client("Mary")
    assert "Refund approval" in (text := get(mary).text) and "Amount 750" in text
    page = first_question(mary)
    for words in (
        "Approve this refund if the ticket justifies it.",
        "Customer Ana Silva",
        "If you approve, the payment may go ahead.",
        "Rule: Every refund needs a manager",
    ):
        assert words in page.text
    assert "Say yes" not in page.text
    assert "Your answer is recorded" in send(mary, page, APPROVE | {"0-0": " Fine\r\nby me ", "by": "Omar"}).text
    assert answers(office, "monday") == [("Mary", {"approved": True, "note": "Fine\nby me"})]
    assert "Nothing is waiting" in get(mary).text
    assert "You approved" in get(mary, "answered").text
    assert "No answers yet" in get(office.client("Omar"), "answered").text


def test_the_most_urgent_comes_first_across_runs_and_roles(office):
    office.config["people"]["Mary"]["roles"].append("finance")
    office.save()
    office.start("limit", ticket(1, 6000))
    office.runs.apply("limit", Answer(office.waiting("limit")[0], {"approved": True}, "Omar"))
    office.go_on("limit")
    for name, seconds in (("week", 604800), ("hour", 3600), ("day", 86400)):
        office.config["workers"]["kinds"]["refund_approval"]["wait_seconds"] = seconds
        office.save()
        office.start(name, ticket(seconds))
    runs = [link.removeprefix("question?q=").partition("%")[0] for link in get(office.client("Mary")).questions]
    assert runs == ["hour", "day", "week", "limit"]


def test_a_long_list_has_pages(office):
    office.start("many", *map(ticket, range(PAGE_SIZE + 2)))
    mary = office.client("Mary")
    first, second = get(mary), get(mary, "?page=2")
    assert len({*first.questions, *second.questions}) == len(first.questions) + 2 == PAGE_SIZE + 2
    assert get(mary, "?page=99999999999999999999999").status == get(mary, "?page=x").status == 200


def test_two_people_see_each_other_and_one_counts_once(office):
    office.needing_two()
    office.start("monday", ticket(17))
    mary, omar = office.client("mary"), office.client("Omar")
    page, omars = first_question(mary), first_question(omar)
    assert "Somebody else has still to answer" in send(mary, page, APPROVE).text
    again = send(mary, page, REFUSE)
    assert again.status == 409 and "not recorded. Your earlier answer stands: you approved." in again.text
    assert get(mary).questions == []
    assert "Mary approved" in first_question(omar).text
    assert "Your answer is recorded" in send(omar, omars, APPROVE).text
    assert answers(office, "monday") == [("Omar", {"approved": True})]


def test_a_bad_value_keeps_what_was_typed(office):
    fields = {"cap": {"type": "number", "maximum": 100}, "tags": {"type": "array", "items": {"type": "string"}}}
    office.config["kinds"]["refund_approval"]["schema"] = record(approved="boolean", why="string", **fields)
    office.save()
    office.start("monday", ticket(17))
    mary, typed = office.client("Mary"), {"0-0": "<b>ok</b>", "0-1": "1,200", "0-2": "a\r\n\r\nb"}
    page = send(mary, first_question(mary), APPROVE | typed)
    assert page.status == 422 and "digits and a point" in page.text and page.values.items() >= typed.items()
    page = send(mary, page, APPROVE | {"0-1": "1200"})
    assert "1200 is not a number <= 100" in page.text and page.values["0-1"] == "1200" and "b" not in page.tags
    assert "Fill this in" in send(mary, page, APPROVE | {"0-0": " ", "0-1": "5"}).text
    assert answers(office, "monday") == []
    send(mary, page, APPROVE | {"0-1": "12.5"})
    assert answers(office, "monday") == [
        ("Mary", {"approved": True, "why": "<b>ok</b>", "cap": 12.5, "tags": ["a", "b"]})
    ]


def test_several_are_answered_together_each_with_its_own_record(office):
    office.start("a", ticket(1), ticket(2))
    office.start("b", ticket(3), ticket(4), ticket(5))
    mary = office.client("Mary")
    page = get(mary, next(link for link in get(mary).links if "&" in link))
    typed = {"1-choice": "Refuse", "1-0": "No", "2-choice": "", "3-0": "x" * 201, "rest": "Approve"}
    page = send(mary, page, typed)
    assert "Recorded 3 answers" in page.text and page.values["0-0"] == "x" * 201
    assert answers(office, "a") == [("Mary", {"approved": True}), ("Mary", {"approved": False, "note": "No"})]
    assert (len(answers(office, "b")), len(get(mary).questions)) == (1, 2)


def test_what_is_unmarked_is_left_and_a_note_without_a_choice_is_kept(office):
    office.start("a", ticket(1), ticket(2))
    mary = office.client("Mary")
    page = get(mary, next(link for link in get(mary).links if "&" in link))
    assert "2 questions for you" in send(mary, page, {}).text
    page = send(mary, page, {"1-0": "Hmm"})
    assert "Choose an answer" in page.text and page.values["0-0"] == "Hmm"
    assert answers(office, "a") == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda question: Answer(question, {"approved": False}, "Omar"), "This has been answered"),
        (lambda question: Cancel("no"), "The run was cancelled"),
    ],
)
def test_a_question_that_closed_meanwhile_says_so(office, change, words):
    office.start("monday", ticket(17))
    mary = office.client("Mary")
    page = first_question(mary)
    office.runs.apply("monday", change(office.waiting("monday")[0]))
    before = len(office.state("monday").record.events)
    page = send(mary, page, APPROVE)
    assert page.status == 409 and words in page.text
    assert len(office.state("monday").record.events) == before


def test_a_question_that_was_revised_meanwhile_says_so(office):
    del office.config["kinds"]["refund_approval"]["instructions"]
    office.save()
    office.start("monday", ticket(17))
    mary, plan = office.client("Mary"), refund_plan()
    page = first_question(mary)
    assert "Written by the plan's author" in page.text and "Request Say yes." in page.text
    plan["stages"][2]["prompt"] = "Look closely."
    office.runs.apply("monday", Adopt(office.runs.workers.compiler.compile(plan)))
    office.go_on("monday")
    assert "a revised question has taken its place" in send(mary, page, APPROVE).text
    assert answers(office, "monday") == []


def test_an_old_page_does_not_answer_a_new_run_of_the_same_name(office):
    office.start("monday", ticket(17, 10))
    mary = office.client("Mary")
    page = first_question(mary)
    office.runs.apply("monday", Cancel("again"))
    office.runs.log("monday").delete()
    assert "no longer there" in send(mary, page, APPROVE).text
    office.start("monday", ticket(17, 4000))
    page = send(mary, page, APPROVE)
    assert "has changed since you opened it" in page.text and "Amount 4000" in page.text
    assert answers(office, "monday") == []


def approved(office, *tickets):
    office.start("monday", *tickets)
    for question in office.waiting("monday"):
        office.runs.apply("monday", Answer(question, {"approved": True}, "Mary"))
    office.go_on("monday")


def test_a_limit_is_raised_by_its_role(office):
    approved(office, ticket(1, 3000), ticket(2, 2500))
    fay = office.client("Fay")
    assert get(office.client("Mary")).questions == []
    page = first_question(fay)
    assert "may be at most 5000 in one run" in page.text and page.values["0-0"] == "5500"
    assert "give more than that" in send(fay, page, {"0-choice": "Raise the limit", "0-0": "5000"}).text
    assert "Fill this in" in send(fay, page, {"0-choice": "Keep the limit"}).text
    assert "Fay raised the limit" in send(fay, page, {"0-choice": "Raise the limit"}).text
    office.go_on("monday")
    assert office.paid == [1, 2]


@pytest.mark.parametrize(
    ("typed", "paid", "status"),
    [
        ({"0-choice": "It did not happen"}, [1, 1], "done"),
        ({"0-choice": "It did happen", "0-0": "PAY-1"}, [1], "done"),
        ({"0-choice": "Do not run it", "0-reason": "Paid by hand"}, [1], "failed"),
    ],
)
def test_the_choices_of_a_held_step(office, typed, paid, status):
    (office.folder / "broken-1").touch()
    approved(office, ticket(1))
    (office.folder / "broken-1").unlink()
    office.runs.apply("monday", Retry())
    office.go_on("monday")
    fay = office.client("Fay")
    page = first_question(fay)
    assert "Payment may already have happened" in page.text
    assert "Your answer is recorded" in send(fay, page, typed).text
    assert send(fay, page, typed).status == 409
    office.go_on("monday")
    assert (office.paid, office.state("monday").status) == (paid, status)


def test_text_stays_text_and_nothing_is_cut_or_hidden(office):
    message = '<script>x()</script><img src="x"> {{ 7 * 7 }} \u202e05.1 ' + "long " * 5000 + "END"
    office.start("<i>run</i> /&?", ticket(17, message=message, customer="<img src=x>"))
    mary = office.client("Mary")
    listed, page = get(mary), first_question(mary)
    done = send(mary, page, REFUSE | {"0-0": "</textarea><script>y()</script>"})
    assert "{{ 7 * 7 }} \\u202e05.1" in page.text and "long END" in page.text and "<script>y()" in done.text
    assert all(each.tags.isdisjoint({"script", "img", "i"}) for each in (listed, page, done, get(mary, "answered")))


def test_the_runs_page_is_for_those_with_a_part_in_it_and_leads_to_the_question(office):
    office.start("monday", ticket(17))
    mary = office.client("Mary")
    (link,) = (link for link in first_question(mary).links if link.startswith("run?"))
    response = mary.get(f"/{link}")
    assert response.headers["Content-Security-Policy"].startswith("sandbox")
    assert get(mary).questions[0].removeprefix("question?q=") in Page(response).html
    assert get(office.client("Fay"), link).status == get(mary, "run?name=other").status == 404


def test_holds_have_no_bulk_choice_and_no_choice_drops_what_was_typed(office):
    for number in (1, 2):
        (office.folder / f"broken-{number}").touch()
    approved(office, ticket(1), ticket(2))
    while len(office.waiting("monday")) < 2:
        office.runs.apply("monday", Retry())
        office.go_on("monday")
    fay = office.client("Fay")
    page = get(fay, next(link for link in get(fay).links if "&" in link))
    assert "for all the rest" not in page.text
    for choice in ({"rest": "It did not happen"}, {"1-choice": "It did not happen"}):
        again = send(fay, page, choice | {"1-0": "PAY-2"})
        assert again.status == 422 and "PAY-2" in again.values.values() and len(office.waiting("monday")) == 2
    assert "would drop what you typed" in again.text


def test_a_date_has_a_date_input(office):
    office.config["kinds"]["refund_approval"]["schema"] = record(
        approved="boolean", on={"type": "string", "format": "date"}
    )
    office.save()
    office.start("monday", ticket(17))
    mary = office.client("Mary")
    page = send(mary, first_question(mary), APPROVE | {"0-0": "31/13/2026"})
    assert 'type="date"' in page.html and "Give a date" in page.text and answers(office, "monday") == []
