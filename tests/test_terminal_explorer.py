import io

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.document import Document
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from connectionmind.cli.explorer import TerminalExplorer


def test_commands_from_a_pipe(cli, model_folder, model, monkeypatch):
    lines = [
        "recommend member-5 2 student",
        "explain member-5 unwatched",
        "recommend nobody",
        "explain 'x",
        "paths user:newcomer user:member-3 friend",
        "paths user:newcomer user:member-3 tagged",
        "dance",
        "quit",
        "search film",
    ]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    status, out, _ = cli("explore", model_folder)
    expected = [
        model.recommend("member-5", 2, "student").items[1].title,
        "No path of up to 3 hops joins it",
        "unknown user 'nobody'",
        "No closing quotation",
        "user:newcomer\n└─ friend → user:member-3",
        "No path of up to 3 hops was found between",
        "search TEXT",
    ]
    assert status == 0 and [text for text in expected if text not in out] == []
    assert out.splitlines()[-1].split() == ["quit", "leave"]


@pytest.mark.parametrize(
    ("typed", "completion"),
    [
        ("rec", "recommend"),
        ("recommend newc", "newcomer"),
        ("explain member-5 Unwa", "unwatched"),
        ("paths user:newc", "user:newcomer"),
        ("paths a b made", "made_by"),
    ],
)
def test_completion(model, typed, completion):
    assert [
        option.text for option in TerminalExplorer(model).get_completions(Document(typed), None)
    ] == [completion]


def test_history_outlives_the_session(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("search reef\r")
        assert next(TerminalExplorer(model)._typed_lines()) == "search reef"
    assert "+search reef" in (tmp_path / "connectionmind/history").read_text()


def test_a_query_and_a_pattern_need_no_quotes(city_model):
    explorer = TerminalExplorer(city_model)
    assert "(answered by the query ranker)" in explorer.answer("query member-1 joe's pub")
    assert explorer.answer('query member-1 "noodle bar"') == explorer.answer(
        "query member-1 noodle bar"
    )
    assert explorer.answer("match user:member-1 interacted > nearby").startswith("Found ")
