"""A list comes from a spreadsheet, as people save it."""

import json
import re
from pathlib import Path

import pytest
from plans import chain, record, stage, write_files
from systems import posix_only

from plan_compiler import Kind
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.run.input_files import read_input_files
from plan_compiler.cli.run.subcommands import main

pytestmark = pytest.mark.usefixtures("project")

TEXT, NUMBER, WHOLE, DATE = (
    {"type": "string"},
    {"type": "number"},
    {"type": "integer"},
    {"type": "string", "format": "date"},
)
TICKET = record(["id", "order_total"], id=TEXT, order_total=NUMBER, urgent={"type": "boolean"}, note=TEXT)
CLEAN = 'id,order_total,urgent,note\n007,1234.5,true,"Café; ""old"",\nbroken"\nT-2,80,false,\n'
TICKETS = [
    {"id": "007", "order_total": 1234.5, "urgent": True, "note": 'Café; "old",\nbroken'},
    {"id": "T-2", "order_total": 80, "urgent": False},
]


def export(item):
    return record(["tickets"], tickets={"type": "array", "items": item})


def read(content, schema=None, name="t.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_input_files([f"x={name}"])["x"].value_as(Kind(schema or export(TICKET)))


def column(schema, *cells, delimiter=","):
    text = f"n{delimiter}v\n" + "".join(f'1{delimiter}"{cell}"\n' for cell in cells)
    return [item.get("v") for item in read(text, export(record(["n"], n=WHOLE, v=schema)))["tickets"]]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        'sep=;\nid;order_total;urgent;note\n007;1.234,50;TRUE;"Café; ""old"",\nbroken"\nT-2;80,00;FALSE;',
        'note\tid\torder_total\turgent\n"Café; ""old"",\nbroken"\t007\t$1,234.50\tYes\n\tT-2\t$80.00\tno\n',
        f"Refunds for March,,,\n\n{CLEAN},,,\n\n",
        CLEAN.replace("id,order_total", " ID , Order Total").replace("T-2,80", "T-2 , 80\u00a0"),
        CLEAN.replace("T-2", "id,order_total,urgent,note\nT-2"),
        CLEAN.replace("note\n", "note,,Owner\n").replace('broken"', 'broken",,Ann').replace("false,", "false,,,"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_list(content):
    assert json.dumps(read(content), sort_keys=True) == json.dumps({"tickets": TICKETS}, sort_keys=True)


@pytest.mark.parametrize(
    ("schema", "cells", "values"),
    [
        (
            NUMBER,
            ["1.234", "-0.5", ".5", "\u22123", "1,234,567", "1.2345E+03"],
            [1.234, -0.5, 0.5, -3, 1234567, 1234.5],
        ),
        (NUMBER, ["12,5 €", "1\u202f234,50 €", "0,125", "-€3"], [12.5, 1234.5, 0.125, -3]),
        (WHOLE, ["007", "12.0", "12345678901234567890"], [7, 12, 12345678901234567890]),
        ({"type": ["string", "integer"]}, ["007", "7", "T-7"], ["007", 7, "T-7"]),
        ({"enum": ["open", "1", 2]}, ["OPEN", "1", "2", ""], ["open", "1", 2, None]),
        ({"type": "array", "items": WHOLE}, ["[1, 2]"], [[1, 2]]),
        ({}, ["007", "true"], ["007", "true"]),
        (DATE, ["1/2/2025", "3/14/2025"], ["2025-01-02", "2025-03-14"]),
        (DATE, ["1/2/2025", "14/3/2025"], ["2025-02-01", "2025-03-14"]),
        (DATE, ["2025-01-02", "14 Mar 2025"], ["2025-01-02", "2025-03-14"]),
    ],
)
def test_a_cell_is_typed_by_its_schema(schema, cells, values):
    assert column(schema, *cells) == values


@pytest.mark.parametrize(
    ("schema", "cells", "delimiter", "words"),
    [
        (NUMBER, ["12.50", "1,234"], ",", "could mean 1234 or 1.234"),
        (NUMBER, ["12", "1.234"], ";", "could mean 1.234 or 1234"),
        (NUMBER, ["12,50", "1.234"], ",", "could mean"),
        (WHOLE, ["1", "1.000"], ",", "could mean 1 or 1000"),
        (NUMBER, ["", "$5", "€5"], ",", "mixes the currencies"),
        *((NUMBER, ["1", cell], ",", "is not a number") for cell in ("NaN", "1_0", "1,2,3", "12%", "(5)", "1 2", "$")),
        (WHOLE, ["1", "1.5"], ",", "is not a whole number"),
        (TEXT, ["1", "1.23457E+11"], ",", "may have lost digits"),
        ({"type": "boolean"}, ["yes", "maybe"], ",", "is not true or false"),
        ({"type": "number", "minimum": 0}, ["1", "-1"], ",", ">= 0"),
        (DATE, ["1/1/2025", "1/2/2025"], ",", "could mean 2025-01-02 or 2025-02-01"),
        (DATE, ["14/3/2025", "1/2/2025", "3/14/2025"], ",", "could mean"),
        (DATE, ["2025-01-01", "45730"], ",", "is not a date"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_row_and_column(schema, cells, delimiter, words):
    with pytest.raises(UsageError, match=rf"t\.csv: row 3, column `v`: .*{re.escape(words)}"):
        column(schema, *cells, delimiter=delimiter)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no row of headings"),
        ("T-1,5\n", "no row of headings"),
        ("id,note\nT-1,x\n", "no column is headed `order_total`"),
        ("id,order_total,urgnet\nT-1,5,yes\n", "if it is `urgent`"),
        ("id,Order total (EUR)\nT-1,5\n", "if it is `order_total`"),
        ("id,order_total,ID\nT-1,5,T-2\n", "fills the same field"),
        ("id,order_total,note\nT-1,1,234,\n", "row 2 has 4 cells"),
        ("id,order_total,note\nT-1,12", "row 2 has 2 cells"),
        ("id,order_total,\nT-1,1,234\n", "row 2, column 3: `234` stands under no heading"),
        ('id,order_total,note\nT-1,5,"open\nT-2,6,x\n', "row 2 is not valid CSV"),
        ("id,order_total\nT-1,\n", "row 2, column `order_total`: it is empty"),
        ("id,order_total,note\nT-1,5,\nTotal,5,\n", "row 3 starts with `Total`"),
        ("id,order_total\nT-1,5\nTotal:,5\n", "row 3 starts with `Total:`"),
        ("T-0,4,x\nid,order_total,note\nT-1,5,\n", "row 1 looks like data"),
        ("id,order_total\nCafé,5\n".encode("cp1252"), "line 2.*save it as UTF-8"),
        pytest.param("id,order_total\n" + "T,1\n" * 100_000, "more than 100,000 rows", id="long"),
        pytest.param("id,order_total" + ",x" * 1000, "more than 1,000 columns", id="wide"),
    ],
)
def test_a_file_that_cannot_be_read_in_just_one_way_is_refused(content, words):
    with pytest.raises(UsageError, match=words):
        read(content)


def test_the_kind_says_where_the_rows_and_their_cells_go():
    item = record(["buyer", "due"], buyer=record(["name"], name=TEXT), due={"type": ["number", "null"]})
    text, items = "Buyer name,due,x\nAnn,,1\n", [{"buyer": {"name": "Ann"}, "due": None}]
    assert read(text, {"type": "array", "items": item}) == items
    assert read(text, record(page=export(item))) == {"page": {"tickets": items}}
    assert read(text, export(item | {"additionalProperties": WHOLE})) == {"tickets": [items[0] | {"x": 1}]}
    assert read(text, TEXT) == text
    for schema in (TICKET, record(a=export(item), b=export(item))):
        with pytest.raises(UsageError, match="one list of objects"):
            read(text, schema)


@posix_only
def test_a_run_starts_from_a_spreadsheet_and_not_from_a_doubtful_one(project, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    config = """
        kinds.export.schema = "export.json"
        kinds.receipt.schema = {type = "object"}
        workers.kinds.receipt.command = ["sh", "-c", "cat >> paid; echo {}"]
    """
    data = chain(stage("pay", "receipt", needs=["given"]), inputs=[{"name": "given", "kind": "export"}])
    files = {"export.json": json.dumps(export(TICKET)), "plan.json": json.dumps(data)}
    sheets = {"bad.csv": 'id,order_total\nT-1,"1,234"\n', "good.CSV": "id,order_total,Owner\nT-1,1234,Ann\n"}
    write_files(project, {"artifacts.config.toml": config, **files, **sheets})
    assert main(["start", "a", "plan.json", "--input", "given=bad.csv"]) == 2
    assert "row 2, column `order_total`" in capsys.readouterr().err and not Path("paid").exists()
    assert main(["start", "a", "plan.json", "--input", "given=good.CSV"]) == 0
    assert "no such field: `Owner`" in capsys.readouterr().err
    assert json.loads(Path("paid").read_text())["inputs"] == {
        "given": {"tickets": [{"id": "T-1", "order_total": 1234}]}
    }
