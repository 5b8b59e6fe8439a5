"""Text is shown as it was written, but for controls that can reorder or hide some of it."""

import json

import pytest
from plans import chain, stage, write_files

from plan_compiler.base.words import printable

ENGLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f"
WRITTEN = [
    "می\u200cشود",
    "PDF\u200cمی",
    "日本\u3000語",
    "10\xa0km, 5\u202f%",
    "👩\u200d💻 ❤\ufe0f\u200d🔥 🏳\ufe0f\u200d🌈 1\ufe0f\u20e3",
    "क्\u200dष",
    "ไทย\u200bไทย",
    "\U0001fa77\U0001fae9",
    ENGLAND,
    "\u200fשלג\u200e (1)\u061c مرحبا",
]


@pytest.mark.parametrize("text", WRITTEN)
def test_the_terminal_shows_what_was_written(command, project, text):
    write_files(project, {"p.json": json.dumps(chain(stage("a"), goal=text * 100), ensure_ascii=False)})
    assert text * 100 in command("--explain", "p.json")[1]
    assert text * 100 in command("--fix", "p.json")[1]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("é\u202eé\u2066é\u200fé", "é\\u202eé\\u2066é\\u200fé"),
        ("pa\u200css\u200b", "pa\\u200css\\u200b"),
        ("é\u200c\u200d\u200cé", "é\\u200c\\u200d\\u200cé"),
        ("é\u2028\x85\x1b\xad\ufeff\u3164", "é\\u2028\\x85\\x1b\\xad\\ufeff\\u3164"),
        ("é\U000e0068\U000e0069\U000e007f", "é\\U000e0068\\U000e0069\\U000e007f"),
        (f"{ENGLAND}\U000e0068", f"{ENGLAND}\\U000e0068"),
        ("❤\ufe0f\ufe01\U000e0100", "❤\ufe0f\\ufe01\\U000e0100"),
    ],
)
def test_what_can_reorder_or_hide_text_stays_visible(text, shown):
    assert printable(text) == shown


def test_the_marker_stands_under_its_spot_after_a_joined_emoji(command, project):
    write_files(project, {"p.json": '{"goal": "👩\u200d💻\u200c", "x": 1}'})
    marker = next(line for line in command("p.json")[1].splitlines() if line.count("^") == 3)
    assert marker.index("^") == len('1 | {"goal": "__", ')
