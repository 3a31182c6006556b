import csv
import json
import subprocess
import sys

import polars as pl
import pytest

from connectionmind import Interaction
from connectionmind.serving.batch import job
from tests.support import HOSTILE_TITLE, QUICK_TOML, rich_dataset


def test_from_a_log_to_an_explained_recommendation(cli, tmp_path):
    rich_dataset(80).write_csv(tmp_path / "log")
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    assert cli("split", tmp_path / "log", "--out", tmp_path)[0] == 0
    status, out, err = cli(
        "train", tmp_path / "train", "--out", tmp_path / "m", "--settings", tmp_path / "quick.toml"
    )
    assert status == 0 and "kept" in out and "GRPO step 1" in out and "Label fold 1" in err
    answer = json.loads(cli("recommend", tmp_path / "m", "--user", "member-1", "--json")[1])
    best = answer["items"][0]
    text = cli("recommend", tmp_path / "m", "--user", "member-1")[1]
    assert f"1. {best['title']}" in text and best["reason"] in text and answer["route"] in text
    assert (
        "number 1."
        in cli("explain", tmp_path / "m", "--user", "member-1", "--item", best["item"])[1]
    )
    assert (
        json.loads(cli("evaluate", tmp_path / "m", "--test", tmp_path / "test.csv")[1])["recall@50"]
        > 0.2
    )


def test_errors_are_one_line_and_a_failing_status(cli, model_folder, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,time\na,b,never\n")
    for arguments, message in [
        (
            ["train", tmp_path / "log.csv", "--out", tmp_path / "m"],
            "log.csv, line 2: cannot read the time 'never'",
        ),
        (["train", tmp_path / "log.csv", "--out", tmp_path], "is not a model"),
        (["recommend", model_folder, "--user", "nobody"], "unknown user 'nobody'"),
        (
            ["recommend", model_folder, "--user", "nobody", "--out", tmp_path / "a.csv"],
            "unknown user 'nobody'",
        ),
        (["recommend", model_folder, "--all", "--out", tmp_path / "a.xlsx"], "must end in"),
        (["recommend", tmp_path, "--all"], "not a model"),
    ]:
        status, out, err = cli(*arguments)
        assert (status, out, err.count("\n")) == (1, "", 1) and message in err
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_titles_cannot_drive_the_terminal(cli, model_folder):
    out = cli("explain", model_folder, "--user", "member-1", "--item", "film-1")[1]
    assert "<script>" in out and "\x1b" not in out


def test_the_file_formats_agree_and_formulas_stay_text(cli, model_folder, tmp_path):
    for suffix in ("jsonl", "csv", "parquet", "trec"):
        cli(
            "recommend",
            model_folder,
            "--all",
            "-k",
            30,
            "--route",
            "student",
            "--out",
            tmp_path / f"a.{suffix}",
        )
    answers = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    expected = [
        (answer["user"], entry["item"], entry["paths"])
        for answer in answers
        for entry in answer["items"]
    ]
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    table = pl.read_parquet(tmp_path / "a.parquet").to_dicts()
    for records in (rows, table):
        assert [(row["user"], row["item"], json.loads(row["paths"])) for row in records] == expected
    run = [line.split() for line in (tmp_path / "a.trec").read_text().splitlines()]
    assert [(user, item, int(rank)) for user, _, item, rank, *_ in run] == [
        (r["user"], r["item"], r["rank"]) for r in table
    ]
    assert {row["title"] for row in rows if row["item"] == "film-1"} == {"'" + HOSTILE_TITLE}


@pytest.mark.parametrize("changed_meanwhile", [False, True])
def test_an_interrupted_batch_resumes_and_redoes_only_what_a_post_changed(
    own_model, tmp_path, monkeypatch, changed_meanwhile
):
    users, out, write, written = own_model.users()[:40], tmp_path / "a.jsonl", job.encoded, []

    def interrupted_once(answers, suffix):
        written.append(suffix)
        chunk = write(answers, suffix)
        if len(written) == 3:
            raise KeyboardInterrupt
        return chunk

    monkeypatch.setattr(job, "USERS_PER_CHUNK", 10)
    monkeypatch.setattr(job, "encoded", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        job.write_answers(own_model, users, job.Job(), out)
    assert not out.exists()
    if changed_meanwhile:
        own_model.post(
            Interaction(user=users[0], item="film-9"), Interaction(user="late", item="film-9")
        )
        users.append("late")
    job.write_answers(own_model, users, job.Job(), out)
    assert len(written) == 3 + (4 if changed_meanwhile else 2)
    assert [json.loads(line)["user"] for line in out.read_text().splitlines()] == users
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "model"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("['--help']", {"torch", "polars", "numpy"}),
        (
            "['recommend', sys.argv[1], '--user', 'member-1', '--route', 'student']",
            {"torch", "transformers", "trl"},
        ),
    ],
)
def test_light_commands_import_no_heavy_library(model_folder, arguments, unwanted):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    code += f"from connectionmind.cli import main; main({arguments})"
    run = subprocess.run(
        [sys.executable, "-c", code, model_folder], capture_output=True, text=True, check=True
    )
    loaded = set(run.stdout.splitlines()[-1].split())
    assert "connectionmind.cli" in loaded and not unwanted & loaded


def test_evaluate_agrees_with_the_independent_scorer_on_real_data(cli, shared, tmp_path):
    benchmark = shared / "data/benchmarks/foursquare-nyc"
    (tmp_path / "quick.toml").write_text(QUICK_TOML.replace("folds = 2", "folds = 1"))
    cli(
        "train", benchmark / "train", "--out", tmp_path / "m", "--settings", tmp_path / "quick.toml"
    )
    cli("recommend", tmp_path / "m", "--all", "-k", 50, "--out", tmp_path / "a.jsonl")
    scorer = [sys.executable, shared / "tools/score.py", benchmark, tmp_path / "a.jsonl", "--full"]
    theirs = json.loads(subprocess.run(scorer, capture_output=True, check=True).stdout)
    ours = json.loads(cli("evaluate", tmp_path / "m", "--test", benchmark / "test.csv")[1])
    assert theirs.pop("already_seen") == theirs.pop("paths")["false"] == 0
    assert (
        theirs.pop("reasons")
        and theirs.pop("mrr@10")
        and theirs == {name: ours[name] for name in theirs}
    )
    assert theirs["ndcg@10"] > 0.1


def test_an_interrupted_training_resumes_to_the_same_model_but_not_with_other_settings(
    cli, tmp_path, monkeypatch
):
    rich_dataset(60).write_csv(tmp_path / "log")
    (tmp_path / "quick.toml").write_text(QUICK_TOML)

    def train(out, *more):
        status, _, progress = cli(
            "train",
            tmp_path / "log",
            "--out",
            tmp_path / out,
            "--settings",
            tmp_path / "quick.toml",
            *more,
        )
        return (
            status,
            progress.count("Reusing"),
            [path.name for path in (tmp_path / out).glob("parts-*")],
        )

    def interrupt(*_):
        raise KeyboardInterrupt

    _, _, whole = train("whole")
    with monkeypatch.context() as patched:
        patched.setattr("connectionmind.training.phases.run_grpo", interrupt)
        assert train("resumed") == (130, 0, [])
        assert train("resumed", "--seed", 1) == (130, 0, [])
        assert train("whole", "--seed", 1) == (130, 0, whole)
    assert train("resumed") == (0, 4, whole)
    assert not (tmp_path / "resumed/.training").exists()
