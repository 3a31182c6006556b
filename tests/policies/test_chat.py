"""Any chat model as the policy, against a stand-in. tests/vllm_backends has a real one."""

import json
import re
import subprocess
import sys

import pytest

from connectionmind import Recommender, evaluate
from connectionmind.errors import EndpointError, ModelError
from connectionmind.evaluation.audit import Audit
from connectionmind.policies.llm.actions import Action, parse
from connectionmind.policies.llm.chat import Chat
from connectionmind.policies.llm.engines import VllmEndpoint
from connectionmind.policies.llm.prompt import Question
from connectionmind.policies.llm.replies import json_in
from connectionmind.tasks.plans.judge import judge_plans
from connectionmind.tasks.plans.rationales import from_teacher
from tests.chat_server import STALL, TRICKLE, chat_server, saying
from tests.support import check_paths, items
from tests.tasks.plans.support import ERRANDS, errands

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
        ("read A1 B1", Action(lists=(4, 7))),
        ("I could stop\n**Read: b1, B1, a2, A1.**", Action(lists=(7, 0))),
        ("offer C A", Action(offered=(31, 30))),
        ("stop", Action()),
        ("```text\nread A1\n```", Action(lists=(4,))),
        ("<think>\nread B1\n</think>read A1", Action(lists=(4,))),
        ("Perhaps\nread B1\n</think>read A1", Action(lists=(4,))),
        ("[THINK]\nread B1\n[/THINK]read A1", Action(lists=(4,))),
        ("read A1\n<thinking>\nread B1\n</thinking>", Action(lists=(4,))),
        ("<think>\nread B1\nor else", Action(fault="it is no action")),
        ("<think>\nread B1\n</think>They like jazz", Action(fault="it is no action")),
        ("read A1 B2", Action(fault="there is no list B2")),
        ("offer B", Action(fault="there is no leading item B")),
        *(
            (reply, Action(fault="it is no action"))
            for reply in ("", "read", "stop A1", "They like jazz")
        ),
    ],
)
def test_actions_are_read(reply, action):
    assert parse(reply, ASKED, allowed=2) == action


def test_a_chat_model_walks_and_puts_an_item_forward_and_learns_no_id(model_folder, split):
    with chat_server(reading_then_offering) as (url, requests):
        model = Recommender.load(model_folder, backend=url, backend_model="any")
        answer, replay = (
            model.recommend("member-5", route="policy", budget=2),
            model.replay("member-5", budget=2),
        )
    assert (answer.route, answer.actions, answer.bad_actions, model.router.deadline) == (
        "policy",
        2,
        0,
        60,
    )
    assert answer.items[0].title in requests[1][2]["messages"][1]["content"].splitlines()[-1]
    for entry in answer:
        check_paths(Audit(split.train), "member-5", entry.item, entry.paths)
    sent = [
        ("\n\n".join(message["content"] for message in body["messages"])) for _, _, body in requests
    ]
    assert [turn.prompt for turn in replay.turns] == sent[2:] and replay.turns[0].reply.endswith(
        "`read A1, B1`"
    )
    assert not re.search(
        "member|film-", "".join(f"{headers}{body}" for _, headers, body in requests)
    )


@pytest.mark.parametrize("key", ["ours", ""])
def test_nothing_that_is_set_for_another_service_is_sent(monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", "another")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS",
        "authorization: Bearer another\nX-Key: another\nUser-Agent: another",
    )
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
            assert (
                (status, output) == (1, "")
                and "no such model as any" in errors
                and "asked of the policy" in errors
            )
        assert not (tmp_path / "answers.jsonl").exists()
        scores = json.loads(cli("evaluate", *chat, "--test", tmp_path / "test.csv")[1])
    assert list(scores["fallbacks"]) == ["the policy refused the request (404)"]


def test_a_limit_is_waited_out_and_a_bad_request_is_tried_only_without_json_mode():
    limited = [(429, "slow down")] * 2

    def answer(question):
        return (400, "too long") if question == '"long"' else limited.pop() if limited else "{}"

    with chat_server(answer) as (url, requests):
        assert Chat(url, "any").replies("", [], ["short", "long"]) == ["{}", ""]
        assert len(requests) == 5
        with pytest.raises(ModelError, match="too long"):
            Chat(url, "any").replies("", [], ["long"])


def test_paid_replies_outlive_a_failure(tmp_path):
    is_down = [True]
    with chat_server(
        lambda question: (402, "out of credit") if question == "9" and is_down else question
    ) as (
        url,
        asked,
    ):
        with pytest.raises(ModelError, match=r"out of credit\. 9 replies"):
            Chat(url, "any").replies("", [], range(10))
        is_down.clear()
        assert Chat(url, "any").replies("", [], range(10)) == list(map(str, range(10)))
    assert len(asked) == 11 and not list(tmp_path.glob("cache/*/replies-*"))


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ('```json\n{"a": {"b": 1}}\n```', '{"a": {"b": 1}}'),
        ('<think>{"a": 0}</think>For {this} plan: {"a": 1}. Anything else?', '{"a": 1}'),
        ('{"a": 0}, or not</think>{"a": 1}', '{"a": 1}'),
        ('{"a": "<think>"}', '{"a": "<think>"}'),
        ('<think>Perhaps {"a": 0}', ""),
    ],
)
def test_json_is_found_in_a_reply(reply, found):
    assert json_in(reply) == found


def test_a_teacher_and_a_judge_may_think_and_use_a_fence():
    def fenced(question):
        plan = json.loads(question)["plan"]
        reply = {
            "context": "Late.",
            "strategy": "Rest.",
            "steps": ["Go."] * len(plan),
            "plan": plan,
        }
        marks = {"flow": 5, "logic": 4, "fit": 2}
        return f"<think>Hm.</think>\n```json\n{json.dumps(reply | marks)}\n```"

    (example,) = errands(1)
    with chat_server(fenced) as (url, _):
        assert len(from_teacher([example], ERRANDS, Chat(url, "any"))) == 1
        assert (
            judge_plans(Chat(url, "any"), [example.context], [example.plan], ERRANDS)[
                "judged logic"
            ]
            == 4
        )


def answer_of(url, **options):
    (answer,) = Chat(url, "any", **options).answers([[{"role": "user", "content": "hello"}]])
    return answer


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (
            saying(
                [
                    {"type": "thinking", "thinking": "stop"},
                    *({"type": "text", "text": t} for t in "ab"),
                ]
            ),
            "ab",
        ),
        (saying(None), ""),
        (saying("Perhaps\nread A1", finish_reason="length"), ""),
    ],
)
def test_only_finished_text_is_an_answer(body, text):
    with chat_server(lambda _: body) as (url, _):
        assert answer_of(url) == text


@pytest.mark.parametrize(
    ("body", "message", "status"),
    [
        (
            {"error": {"message": "no credit", "code": 402}},
            "answered with an error: no credit",
            402,
        ),
        (
            {"error": "no such route", "choices": None},
            "answered with an error: no such route",
            None,
        ),
        (
            saying("read A1", error={"message": "lost", "code": "gone"}),
            "answered with an error: lost",
            None,
        ),
        ({"object": "error", "message": "overloaded"}, "gave no usable answer: overloaded", None),
        ({"choices": []}, "gave no usable answer: {'choices': []}", None),
        (["a list"], "gave no usable answer: ['a list']", None),
    ],
)
def test_a_failure_with_status_200_is_told_in_the_servers_words(body, message, status):
    with chat_server(lambda _: body) as (url, _), pytest.raises(EndpointError) as raised:
        answer_of(url)
    assert (str(raised.value), raised.value.status) == (f"the model at {url} {message}", status)


def test_a_query_string_is_sent_as_given_and_kept_out_of_messages(tmp_path):
    query = "?api-version=2026-01-01&key=se%2Fcret&a=1&a=2"
    with (
        chat_server(lambda _: (404, "no such model")) as (url, requests),
        pytest.raises(EndpointError, match="/v1/ refused"),
    ):
        answer_of(f"{url}/{query}")
    with (
        chat_server(str, refuses=["prompt"]) as (url, completions),
        pytest.raises(EndpointError, match="/v1 refused"),
    ):
        VllmEndpoint(url.removesuffix("/v1") + query, tmp_path).complete([[1]], 1, 0)
    assert [path for path, _, _ in requests + completions] == [
        f"/v1/chat/completions{query}",
        f"/v1/completions{query}",
    ]


def test_a_server_without_json_mode_is_asked_without_it():
    with chat_server(str, refuses=["response_format"]) as (url, requests):
        chat = Chat(url, "any")
        assert chat.replies("", [], [1]) + chat.replies("", [], [2]) == ["1", "2"]
    assert ["response_format" in body for _, _, body in requests] == [True, False, False]


@pytest.mark.parametrize("stall", [STALL, TRICKLE])
def test_a_stalled_request_is_called_slow_and_not_unreachable(stall):
    with (
        chat_server(lambda _: stall) as (url, _),
        pytest.raises(EndpointError, match=r"took over 0\.2 s"),
    ):
        answer_of(url, timeout=0.2, retries=0)


@pytest.mark.parametrize("stall", [STALL, TRICKLE])
def test_a_stalled_request_ends_with_its_deadline(model_folder, stall):
    reply = ["stop"]
    with chat_server(lambda _: reply[0]) as (url, requests):
        # The client's own timeout comes from this deadline, so only the router can end the request.
        model = Recommender.load(model_folder, backend=url, backend_model="any", deadline=3600)
        assert model.recommend("member-5", route="policy").route == "policy"
        model.router.deadline, reply[0] = 1, stall
        assert model.recommend("member-5", route="policy").fallback == "the policy took over 1 s"
        assert isinstance(model.router._overdue.exception(60), TimeoutError)
        model.router.deadline, reply[0] = 60, "stop"
        assert model.recommend("member-5", route="policy").route == "policy"
    assert len(requests) == 3


def test_a_stalled_request_does_not_hold_up_exit(model_folder):
    with chat_server(lambda _: TRICKLE) as (url, requests):
        command = [
            sys.executable,
            "-m",
            "connectionmind",
            "recommend",
            model_folder,
            "--user",
            "member-5",
            "--json",
        ]
        command += [
            "--route",
            "policy",
            "--backend",
            url,
            "--backend-model",
            "any",
            "--deadline",
            "3",
        ]
        run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert requests and "the policy took over 3 s" in run.stdout + run.stderr
    assert "Traceback" not in run.stderr
