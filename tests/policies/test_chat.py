"""Any chat model as the policy, against a stand-in. tests/vllm_backends has a real one."""

import json
import re

import pytest

from connectionmind import Recommender, evaluate
from connectionmind.errors import ModelError
from connectionmind.evaluation.audit import Audit
from connectionmind.policies.llm.actions import Action, parse
from connectionmind.policies.llm.chat import Chat
from connectionmind.policies.llm.prompt import Question
from tests.chat_server import chat_server
from tests.support import check_paths, items

ASKED = Question("", {"A1": 4, "A2": 0, "B1": 7}, {"A": 30, "C": 31})


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def reading_then_offering(prompt):
    if not prompt.startswith("Allowed: 0"):
        return "Let me think.\n`read A1, B1`"
    return f"offer {prompt.splitlines()[-1].split()[0]}"


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("read A1 B1", Action(lines=(4, 7))),
        ("I could stop\n**Read: b1, B1, a2, A1.**", Action(lines=(7, 0))),
        ("offer C A", Action(offered=(31, 30))),
        ("stop", Action()),
        ("read A1 B2", Action(fault="there is no list B2")),
        ("offer B", Action(fault="there is no leading item B")),
        *((reply, Action(fault="it is no action")) for reply in ("", "read", "stop A1", "They like jazz")),
    ],
)
def test_actions_are_read(reply, action):
    assert parse(reply, ASKED, allowed=2) == action


def test_a_chat_model_walks_and_puts_an_item_forward_and_learns_no_id(model_folder, split):
    with chat_server(reading_then_offering) as (url, requests):
        model = Recommender.load(model_folder, backend=url, backend_model="any")
        answer, replay = model.recommend("member-5", route="policy", budget=2), model.replay("member-5", budget=2)
    assert (answer.route, answer.actions, answer.bad_actions, model.router.deadline) == ("policy", 2, 0, 60)
    assert answer.items[0].title in requests[1][2]["messages"][1]["content"].splitlines()[-1]
    for entry in answer:
        check_paths(Audit(split.train), "member-5", entry.item, entry.paths)
    sent = [("\n\n".join(message["content"] for message in body["messages"])) for _, _, body in requests]
    assert [turn.prompt for turn in replay.turns] == sent[2:] and replay.turns[0].reply.endswith("`read A1, B1`")
    assert not re.search("member|film-", "".join(f"{headers}{body}" for _, headers, body in requests))


@pytest.mark.parametrize("key", ["ours", ""])
def test_nothing_that_is_set_for_another_service_is_sent(monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", "another")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer another\nX-Key: another\nUser-Agent: another")
    monkeypatch.setenv("CONNECTIONMIND_LLM_KEY", key)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with chat_server(str) as (url, requests), chat_server(str) as (elsewhere, strayed):
        monkeypatch.setenv("OPENAI_BASE_URL", elsewhere)
        monkeypatch.setenv("http_proxy", elsewhere.removesuffix("/v1"))
        Chat(url, "any").replies("", [], [1])
    assert not strayed
    ((_, headers, _),) = requests
    assert headers.get_all("Authorization") == [f"Bearer {key or 'none'}"]
    assert "another" not in str(headers)


def test_a_bad_action_falls_to_the_student_and_is_counted(model_folder, model, split):
    with chat_server(lambda prompt: "read ZZ9") as (url, _):
        chatting = Recommender.load(model_folder, backend=url, backend_model="any")
        answer = chatting.recommend("member-5", route="policy")
        assert evaluate(chatting, split.test.head(3), "policy")["valid_actions"] == 0
    assert items(answer) == items(model.recommend("member-5", route="student"))
    assert answer.to_dict()["bad_actions"] == answer.actions == 3


def test_what_asked_for_the_policy_by_name_fails_with_it(model_folder, split, cli, tmp_path):
    split.test.write_csv(tmp_path / "test.csv")
    with chat_server(lambda prompt: (404, "no such model as any")) as (url, _):
        chat = [model_folder, "--backend", url, "--backend-model", "any"]
        for command in (
            ["evaluate", *chat, "--test", tmp_path / "test.csv"],
            ["recommend", *chat, "--all", "--out", tmp_path / "answers.jsonl"],
        ):
            status, output, errors = cli(*command, "--route", "policy")
            assert (status, output) == (1, "") and "no such model as any" in errors and "asked of the policy" in errors
        assert not (tmp_path / "answers.jsonl").exists()
        scores = json.loads(cli("evaluate", *chat, "--test", tmp_path / "test.csv")[1])
    assert list(scores["fallbacks"]) == ["the policy refused the request (404)"]


def test_a_limit_is_waited_out_and_a_bad_request_is_not_repeated():
    limited = [(429, "slow down")] * 2

    def answer(question):
        return (400, "too long") if question == '"long"' else limited.pop() if limited else "{}"

    with chat_server(answer) as (url, requests):
        assert Chat(url, "any").replies("", [], ["short", "long"]) == ["{}", ""]
        assert len(requests) == 4
        with pytest.raises(ModelError, match="too long"):
            Chat(url, "any").replies("", [], ["long"])


def test_paid_replies_outlive_a_failure(tmp_path):
    is_down = [True]
    with chat_server(lambda question: (402, "out of credit") if question == "9" and is_down else question) as (
        url,
        asked,
    ):
        with pytest.raises(ModelError, match=r"out of credit\. 9 replies"):
            Chat(url, "any").replies("", [], range(10))
        is_down.clear()
        assert Chat(url, "any").replies("", [], range(10)) == list(map(str, range(10)))
    assert len(asked) == 11 and not list(tmp_path.glob("cache/*/replies-*"))
