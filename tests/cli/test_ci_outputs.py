"""What a CI service needs in order to show a fault on its line."""

import json

import pytest
from plans import chain, stage, write_files

WRONG = json.dumps(chain(stage("a", "analysys")), indent=1)


@pytest.mark.parametrize("name", ["p.json", "../plans/p.json", "{project}/team/plans/p.json"])
def test_paths_start_at_the_repository_s_root(command, project, monkeypatch, name):
    write_files(project, {"team/plans/p.json": WRONG})
    monkeypatch.chdir(project / "team/plans")
    name = name.format(project=project)
    (result,) = json.loads(command("--format", "sarif", name)[1])["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "team/plans/p.json"},
        "region": {"startLine": 7, "endLine": 7, "startColumn": 12, "endColumn": 22},
    }
    assert command("--format", "github", name)[1].startswith("::error file=team/plans/p.json,line=7,col=12,")


def test_each_rule_has_help_and_each_result_a_region(command, project):
    (project / "empty").mkdir()
    (run,) = json.loads(command("--format", "sarif", "empty")[1])["runs"]
    assert all(
        rule["help"]["text"].startswith(rule["shortDescription"]["text"]) for rule in run["tool"]["driver"]["rules"]
    )
    assert [result["locations"][0]["physicalLocation"]["region"]["endLine"] for result in run["results"]] == [1]
