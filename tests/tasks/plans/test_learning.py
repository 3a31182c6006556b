import json
import math
from dataclasses import replace

import pytest
import torch

from connectionmind import Planner, PlanSettings, Recommender
from connectionmind.errors import DataError, ModelError, NotTrainedError
from connectionmind.policies.llm.chat import Chat
from connectionmind.tasks.plans import picd, preference
from connectionmind.tasks.plans.judge import judge_plans
from connectionmind.tasks.plans.picd import (
    PLAN,
    PROMPT,
    THOUGHT,
    compressed_blocks,
    rate_schedule,
    two_part_loss,
)
from connectionmind.tasks.plans.preference import (
    counterfactual_pairs,
    pair_scores,
    sc_dpo_loss,
    train_preference,
)
from connectionmind.tasks.plans.rules import fault_in
from connectionmind.tasks.plans.training import prepare_traces, train_supervised
from connectionmind.tasks.plans.wording import is_latent_valid, parse_plan, plan_words
from tests.chat_server import chat_server
from tests.support import write_tiny_llm
from tests.tasks.plans.support import ERRANDS, PLANS, WEATHER, errands

SHORT = PlanSettings(fewest_steps=130, batch_size=8, learning_rate=6e-3, field_dropout=0)
BARELY = replace(SHORT, epochs=2, fewest_steps=0)


@pytest.fixture(scope="module")
def planner():
    return Planner.train(errands(), ERRANDS, settings=SHORT)


@pytest.fixture(scope="module")
def traces():
    return prepare_traces(errands(), ERRANDS, SHORT, 0)[0]


def test_the_two_part_loss_is_a_mean_of_means():
    parts = torch.tensor([[PROMPT, THOUGHT, THOUGHT, THOUGHT, PLAN]])
    assert two_part_loss(torch.tensor([[-99.0, -1, -2, -3, -8]]), parts) == (2 + 8) / 2
    assert two_part_loss(torch.tensor([[-99.0, -8]]), torch.tensor([[PROMPT, PLAN]])) == 8


@pytest.mark.parametrize(
    ("chosen", "rejected", "penalties"),
    [
        (0.075, -0.075, 0),
        (0, 0, 10 * 0.1**2),
        (0.25, -0.25, 2 * 0.3**2),
        (0.35, 0.2, 3 * 0.275**2),
        (-0.2, 0.1, 5 * 0.2**2 + 10 * 0.4**2 + 3 * 0.05**2),
    ],
)
def test_each_term_of_sc_dpo(chosen, rejected, penalties):
    expected = math.log(1 + math.exp(rejected - chosen)) + penalties
    assert sc_dpo_loss(
        torch.tensor([float(chosen)]), torch.tensor([float(rejected)])
    ).item() == pytest.approx(expected, abs=1e-6)


def test_the_curriculum_and_calr():
    middles = [(epoch + 0.5) / 13 for epoch in range(13)]
    assert [compressed_blocks(progress, 13, 11) for progress in [*middles, 1]] == [*range(13), 12]
    assert [compressed_blocks(progress, 2, 7) for progress in (0.2, 0.9)] == [4, 7]
    calr, cosine, constant = (
        rate_schedule(name, [9] * 19 + [11], 13) for name in ("calr", "cosine", "constant")
    )
    assert [calr(progress) for progress in middles[:10]] == [1] * 10
    assert [calr(10 / 13), calr(11.5 / 13), calr(1)] == pytest.approx([0.2, 0.1, 0])
    assert (cosine(0.5), constant(0.99)) == pytest.approx((0.5, 1))


def test_the_trainer_follows_the_curriculum_and_takes_the_two_part_loss(traces, monkeypatch):
    lengths, compute_loss = [], picd.PicdTrainer.compute_loss

    def checked(trainer, model, inputs, **more):
        tokens, parts = inputs["input_ids"], inputs["parts"][:, 1:]
        each = torch.nn.functional.cross_entropy(
            model(input_ids=tokens).logits[:, :-1].mT, tokens[:, 1:], reduction="none"
        )
        loss = compute_loss(trainer, model, inputs, **more)
        assert loss.item() == pytest.approx(
            (each[parts == THOUGHT].mean() + each[parts == PLAN].mean()).item() / 2, rel=1e-4
        )
        lengths.append(int((parts == THOUGHT).sum(dim=1).max()))
        return loss

    monkeypatch.setattr(picd.PicdTrainer, "compute_loss", checked)
    train_supervised(traces[:16], ERRANDS, replace(SHORT, batch_size=16, fewest_steps=0), 0)
    assert (
        lengths == sorted(lengths, reverse=True)
        and len(set(lengths)) >= 5
        and lengths[-1] == 2 + 3 * 5
    )


def test_a_planner_learns_to_think_in_latent_tokens_and_to_plan_by_context(planner, tmp_path):
    planner.save(tmp_path / "planner")
    for each in (planner, Planner.load(tmp_path / "planner")):
        for hour, plan in PLANS.items():
            assert each.plan({"hour": hour, "age": 1, "likes": ["café"]}) == (plan, None)
    contexts = [example.context for example in errands(4)] + [
        {"hour": "night", "likes": ["café"] * 3}
    ]
    together = planner.write(contexts)
    assert all(map(is_latent_valid, together[:4])) and together == [
        planner.write([each])[0] for each in contexts
    ]
    with pytest.raises(DataError, match="knows no field 'huor'"):
        planner.plan({"huor": "night"})
    with pytest.raises(ModelError, match="belongs to a planner"):
        Recommender.load(tmp_path / "planner")


def test_a_planner_that_learned_nothing_refuses_and_the_guard_mends_what_it_writes():
    planner = Planner.train(errands(), ERRANDS, settings=replace(BARELY, learning_rate=1e-9))
    with pytest.raises(NotTrainedError, match="learned nothing"):
        planner.plan({"hour": "night"})
    plan = planner.guarded(planner.write([{"hour": "night"}])[0], ERRANDS)
    assert fault_in(plan.calls, ERRANDS) is None and plan.repair.startswith("format")


def test_counterfactual_pairs_differ_only_in_the_situation_and_go_both_ways(traces):
    pairs = counterfactual_pairs(traces, ERRANDS, 0)
    assert pairs
    for there, back in zip(pairs[::2], pairs[1::2], strict=True):
        assert (there.chosen, there.rejected) == (back.rejected, back.chosen)
        assert {name for name in there.context if there.context[name] != back.context[name]} == {
            "hour"
        }
        assert all(
            pair.chosen.example.plan == PLANS[pair.context["hour"]] for pair in (there, back)
        )
    apart = [
        trace._replace(
            example=trace.example.model_copy(update={"group": trace.example.context["hour"]})
        )
        for trace in traces
    ]
    assert counterfactual_pairs(apart, ERRANDS, 0) == []


@pytest.mark.parametrize(
    ("kind", "first_loss"), [("sc-dpo", math.log(2) + 0.1), ("dpo", math.log(2))]
)
def test_preference_training_starts_at_the_reference_and_widens_the_gap(
    traces, kind, first_loss, monkeypatch
):
    planner, pairs, losses = (
        train_supervised(traces, ERRANDS, BARELY, 0),
        counterfactual_pairs(traces, ERRANDS, 0) * 8,
        [],
    )
    trainer = preference.ScDpoTrainer if kind == "sc-dpo" else preference.PlainDpoTrainer
    compute_loss, before = trainer.compute_loss, pair_scores(planner, pairs)
    monkeypatch.setattr(
        trainer, "compute_loss", lambda *a, **k: losses.append(compute_loss(*a, **k)) or losses[-1]
    )
    train_preference(planner, pairs, replace(SHORT, preference=kind), 0)
    chosen, rejected = (pair_scores(planner, pairs) - before).T
    assert (
        losses[0].item() == pytest.approx(first_loss, abs=1e-4) and (chosen - rejected).mean() > 0
    )


def test_a_pretrained_model_goes_through_every_stage(tmp_path):
    settings = replace(BARELY, model=str(write_tiny_llm(tmp_path / "llm")), epochs=1)
    planner = Planner.train(errands(16), ERRANDS, settings=settings)
    language, words = planner.language, plan_words(PLANS["morning"], ERRANDS)
    assert (
        parse_plan(language.decode(language.encode(words, to_be_parsed=True)), ERRANDS)
        == PLANS["morning"]
    )
    assert language.end not in language.prompt({"hour": "<END>"}) and planner.report["pairs"] > 0
    planner.save(tmp_path / "planner")
    contexts = [example.context for example in errands(2)]
    assert Planner.load(tmp_path / "planner").write(contexts) == planner.write(contexts)


def test_a_teachers_replies_are_filtered(monkeypatch, tmp_path):
    def reply(question):
        plan, age = question["plan"], question["context"]["age"]
        if question["context"]["hour"] == "morning" and age != "0":
            return (
                "no idea"
                if age == "1"
                else json.dumps({"context": "", "strategy": "", "steps": ["x"], "plan": [WEATHER]})
            )
        return json.dumps(
            {
                "context": "It is late.",
                "strategy": "Rest <END>",
                "steps": ["Go on."] * len(plan),
                "plan": plan,
            }
        )

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CONNECTIONMIND_LLM_KEY", "secret")
    with chat_server(lambda text: reply(json.loads(text))) as (url, requests):
        settings = replace(SHORT, teacher_url=url, teacher_model="teacher")
        traces, _, report = prepare_traces(errands(24), ERRANDS, settings, 0)
    assert len(traces) == 16 and traces[0].rationale[0] == ["It", "is", "late."]
    assert report["rationales"] == "model-labelled by teacher" and list(
        report["dropped"].values()
    ) == [8]
    path, headers, body = requests[0]
    key = headers["Authorization"]
    assert (path, key, body["model"], len(body["messages"])) == (
        "/v1/chat/completions",
        "Bearer secret",
        "teacher",
        8,
    )
    with pytest.raises(ModelError, match="could not be reached"):
        Chat(url, "teacher", retries=0).replies("", [], ["anything"])


def test_the_judge_sees_no_label_and_unreadable_marks_are_left_out():
    marks = {"morning": '{"flow": 5, "logic": 4, "fit": 2}', "night": '{"flow": 9}'}
    with chat_server(lambda text: marks[json.loads(text)["context"]["hour"]]) as (url, requests):
        scores = judge_plans(
            Chat(url, "judge"), [{"hour": hour} for hour in marks], [[WEATHER]] * 2, ERRANDS
        )
    assert scores == {"judged flow": 5, "judged logic": 4, "judged fit": 2, "judged": 0.5}
    assert json.loads(requests[0][2]["messages"][-1]["content"]).keys() == {"context", "plan"}


def test_too_few_valid_examples_name_what_was_dropped():
    with pytest.raises(DataError, match="dropped 20: format"):
        Planner.train(errands(20), ERRANDS.model_copy(update={"fewest_steps": 4}))


def test_a_planner_of_ones_own_from_the_command_line(cli, tmp_path):
    (tmp_path / "e.jsonl").write_text("\n".join(example.model_dump_json() for example in errands()))
    (tmp_path / "t.json").write_text(ERRANDS.model_dump_json())
    (tmp_path / "s.toml").write_text("[plans]\nfewest_steps = 200")
    (tmp_path / "c.json").write_text('{"hour": "night"}')
    options = (
        "--tools",
        tmp_path / "t.json",
        "--settings",
        tmp_path / "s.toml",
        "--out",
        tmp_path / "p",
    )
    assert "generated from templates" in cli("train-planner", tmp_path / "e.jsonl", *options)[2]
    calls = json.loads(cli("plan", tmp_path / "p", "--context", tmp_path / "c.json", "--json")[1])[
        "calls"
    ]
    assert fault_in(calls, ERRANDS) is None
    assert cli("plan", tmp_path / "p", "--context", tmp_path / "c.json")[1].startswith(
        f"  1. tool: {calls[0]['tool']}"
    )


def test_validation_keeps_no_reasoning_unless_it_clearly_helps():
    planner = Planner.train(
        errands(500), ERRANDS, settings=replace(SHORT, epochs=2, batch_size=32, preference="none")
    )
    assert (
        planner.report["validation"].keys() == {"none", "latent"}
        and planner.report["validation"]["none"] > 0.9
    )
    assert planner.reasoning == planner.report["reasoning"] == "none"
