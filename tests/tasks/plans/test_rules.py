import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectionmind import ToolLibrary, read_examples
from connectionmind.errors import DataError
from connectionmind.tasks.plans.examples import valid_examples
from connectionmind.tasks.plans.gsisr import REQUIRED_COLUMNS
from connectionmind.tasks.plans.metrics import plan_metrics
from connectionmind.tasks.plans.rules import fault_in, repaired
from connectionmind.tasks.plans.wording import (
    CLOSE_THOUGHT,
    END,
    LATENT_TOKENS,
    MARKERS,
    OPEN_THOUGHT,
    is_latent_valid,
    latent_words,
    parse_plan,
    plan_words,
    thought_words,
)
from tests.tasks.plans.support import ERRANDS, PLANS, RIDE, WALK, WEATHER, errands, find


@pytest.mark.parametrize(
    ("plan", "level"),
    [
        ([RIDE, WEATHER, find("last result"), find("step 1")], None),
        (None, "format"),
        ([WEATHER], "format"),
        ([WEATHER] * 5, "format"),
        ([WEATHER, {"tool": "fly"}], "schema"),
        ([WEATHER, {"tool": "ride"}], "schema"),
        ([WEATHER, WALK | {"to": "home"}], "schema"),
        ([WEATHER, find("here", "wine")], "schema"),
        ([WEATHER, find("last result")], "logic"),
        ([WEATHER, find("step 1")], "logic"),
        ([RIDE, find("step 2")], "logic"),
        ([RIDE, WALK], "logic"),
    ],
)
def test_each_level_of_the_filter(plan, level):
    fault = fault_in(plan, ERRANDS)
    assert (fault and fault.level) == level


def test_a_check_in_plan_cannot_go_back_in_time():
    plan = [
        {"tool": "visit", "category": "Pub", "time": time, "origin": "here"}
        for time in ("midday", "night")
    ]
    library = ToolLibrary.read("check-ins").filled_from([plan])
    assert fault_in(plan, library) is None and "backwards" in fault_in(plan[::-1], library).cause
    assert fault_in(plan, library.with_values({"time": ["night"]})).level == "schema"
    assert [call["time"] for call in repaired(plan[::-1], library, [])] == ["night", "night"]


def test_a_repair_keeps_each_reference_on_the_same_call():
    assert repaired([{"tool": "fly"}, RIDE, find("step 2")], ERRANDS, []) == [RIDE, find("step 1")]
    assert repaired([find("here", "wine"), RIDE, find("step 1")], ERRANDS, [WALK, WEATHER]) == [
        RIDE,
        WEATHER,
    ]
    assert repaired(None, ERRANDS, [RIDE, WALK]) is None


WORDS = st.sampled_from(
    [
        *MARKERS[:9],
        "ride",
        "walk",
        "find",
        "weather",
        "hotel",
        "café",
        "here",
        "step 1",
        "step 2",
        "x",
    ]
)


@given(st.lists(st.lists(WORDS, max_size=4), max_size=6))
def test_whatever_the_model_writes_the_guard_gives_a_valid_plan(calls):
    words = [word for number, call in enumerate(calls, 1) for word in (f"<{number}>", *call)] + [
        END
    ]
    assert fault_in(repaired(parse_plan(words, ERRANDS), ERRANDS, [WEATHER, RIDE]), ERRANDS) is None


@pytest.mark.parametrize("plan", PLANS.values())
def test_a_plan_comes_back_from_its_words_even_if_a_value_looks_like_a_marker(plan):
    words = plan_words(plan, ERRANDS)
    assert words.count(END) == 1 and parse_plan([*latent_words(len(plan)), *words], ERRANDS) == plan
    assert (
        parse_plan(words[:-1], ERRANDS) is None and parse_plan(["<2>", *words[1:]], ERRANDS) is None
    )


def test_blocks_are_compressed_from_the_front_with_their_tags():
    rationale = [["it", "rains"], ["stay", "in"], ["read"]]
    assert thought_words(rationale, 1) == [
        OPEN_THOUGHT,
        *LATENT_TOKENS[0],
        "<STRATEGY>",
        "stay",
        "in",
        "</STRATEGY>",
        "<STEP>",
        "read",
        "</STEP>",
        CLOSE_THOUGHT,
    ]
    assert thought_words(rationale, 9) == [
        OPEN_THOUGHT,
        *LATENT_TOKENS[0],
        *LATENT_TOKENS[1],
        *LATENT_TOKENS[2],
        CLOSE_THOUGHT,
    ]


def test_the_latent_valid_check():
    thought, plan = latent_words(2), plan_words(PLANS["morning"], ERRANDS)
    assert is_latent_valid(thought + plan)
    broken = {
        "a step too many": latent_words(3),
        "missing": thought[:2] + thought[3:],
        "repeated": thought[:3] + thought[2:],
        "out of order": [thought[0], thought[2], thought[1], *thought[3:]],
        "a leftover tag": [*thought[:-1], "</STEP>", CLOSE_THOUGHT],
        "two thoughts": thought + thought,
        "none": [],
    }
    assert [name for name, words in broken.items() if is_latent_valid(words + plan)] == []


def test_the_metrics_against_worked_examples():
    known = [RIDE, find("last result"), WEATHER]
    assert plan_metrics(known, known, ERRANDS) == {
        "acc@1": 1,
        "tool acc@1": 1,
        "ndcg@3": 1,
        "nes": 1,
    }
    # Other parameters cost 0.3, another tool 1 and a call too many 1.
    # The second ride gains nothing.
    plan = [RIDE | {"to": "home"}, RIDE, WEATHER, WALK]
    expected = {"acc@1": 0, "tool acc@1": 1, "ndcg@3": 1.5 / 2.13093, "nes": 1 - 2.3 / 4}
    assert plan_metrics(plan, known, ERRANDS) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n")]
)
def test_examples_and_libraries_as_people_save_them(tmp_path, encoding, ending):
    (tmp_path / "e.jsonl").write_bytes(
        "".join(e.model_dump_json() + ending for e in errands(4)).encode(encoding)
    )
    (tmp_path / "t.json").write_bytes(ERRANDS.model_dump_json(indent=1).encode(encoding))
    assert (
        read_examples(tmp_path / "e.jsonl") == errands(4)
        and ToolLibrary.read(tmp_path / "t.json") == ERRANDS
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.json", '{"tools": {"a": {"params": {}}}}', "tools.a.params"),
        ("t.json", '{"tools": {"a": {}}, "topic": "x"}', "no tool has the parameter 'x'"),
        ("t.json", '{"tools": {"a": {}}, "most_steps": 12}', "most_steps"),
        ("e.jsonl", '{"context": {}, "plan": []}\n{"context": {}}', "line 2: plan"),
        ("e.csv", "user,item\n1,2", "not in GSISR's layout"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=cause):
        (ToolLibrary.read if name == "t.json" else read_examples)(tmp_path / name)


def test_two_unknown_places_of_a_gsisr_row_are_not_the_same_place(tmp_path):
    row = dict.fromkeys(REQUIRED_COLUMNS, "")
    row |= {"id": "1", "raw_labels": "[]", "current_city": "A", "trigger_2": "A"}
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
    (example,) = read_examples(tmp_path / "rows.csv")
    assert example.context["distance to order"] == "same city"


def test_the_real_gsisr_rows_pass_the_shipped_library(shared):
    examples = read_examples(shared / "data/gsisr/test.csv")
    kept, dropped = valid_examples(examples, ToolLibrary.read("gsisr"))
    assert (
        len(examples) == 1000
        and len(kept) > 990
        and all(cause.startswith("logic") for cause in dropped)
    )
    first = examples[0]
    assert (first.id, first.context["distance to order"], first.context["order starts"]) == (
        89458,
        "same district",
        "from +12 h",
    )
