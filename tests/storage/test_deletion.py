"""A deletion holds: through retraining, damage to the journal, exports and batch runs."""

import json
import os
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import datetime

import polars as pl
import pytest
from pydantic import ValidationError

from connectionmind import Dataset, DeleteUser, Interaction, NewUser, Recommender, WithdrawItem
from connectionmind.errors import ConflictError, ModelError, NotTrainedError, UnknownIdError
from connectionmind.graphs.export import to_hetero_data, to_networkx
from connectionmind.serving.batch import job
from connectionmind.storage.absorbing import absorb
from connectionmind.storage.journal import Journal
from tests.support import QUICK_TOML, pairs


def weight(model, user, item):
    return model.paths(f"user:{user}", f"item:{item}", relations=["interacted"])[0][0].weight


@pytest.mark.parametrize(
    "removal",
    [DeleteUser(user="never"), DeleteUser(user="user:member-1"), WithdrawItem(item="never")],
)
def test_removing_what_is_not_there_is_an_error_and_bars_nothing(own_model, removal):
    with pytest.raises(UnknownIdError):
        own_model.post(NewUser(user="bystander"), removal)
    assert (
        "bystander" not in own_model.users()
        and own_model.post(Interaction(user="never", item="never")) == 1
    )
    assert [own_model.post(DeleteUser(user="never")) for _ in range(2)] == [1, 0]


def test_an_interaction_with_a_withdrawn_item_is_refused(own_model):
    earlier = Interaction(user="member-5", item="film-9", id="event-1")
    own_model.post(earlier, WithdrawItem(item="film-9"))
    assert own_model.post(earlier) == 0
    with pytest.raises(ConflictError, match="item 'film-9' was withdrawn"):
        own_model.post(Interaction(user="member-6", item="film-9"))


@pytest.mark.parametrize("user", ["line\nbreak", "nul\0inside", 'quo"te\\', "ünï\x7f\u2028code"])
def test_any_id_is_erased_from_the_journal(own_model, tmp_path, user):
    own_model.post(
        Interaction(user=user, item="secret"), Interaction(user="nul", item="bystanders")
    )
    own_model.post(DeleteUser(user=user))
    on_disk = (tmp_path / "model/journal.sqlite").read_bytes()
    assert (
        b"secret" not in on_disk
        and b"bystanders" in on_disk
        and user not in Recommender.load(tmp_path / "model").users()
    )


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("through", ["python", "command line"])
def test_retraining_stores_no_deleted_user_and_counts_an_exported_post_once(
    split, cli, tmp_path, timed, through
):
    folder, settings = tmp_path / "model", tmp_path / "quick.toml"
    settings.write_text(QUICK_TOML)
    log = split.train.interactions.select("user", "item", "rating", *["time"] * timed)
    first = Recommender.train(Dataset.from_frames(log), settings=settings)
    first.save(folder)
    when = {"time": datetime(2024, 10, 1)} if timed else {}
    first.post(
        *(Interaction(user="member-5", item=item, **when) for item in ("exported", "only-posted")),
        DeleteUser(user="member-3"),
    )
    row = {
        "user": ["member-5"],
        "item": ["exported"],
        **({"time": [1_727_740_800_000]} if timed else {}),
    }
    export = Dataset.from_frames(pl.concat([log, pl.DataFrame(row)], how="diagonal"))
    if through == "python":
        Recommender.train(export, settings=settings).save(folder)
    else:
        export.write_csv(tmp_path / "export")
        assert cli("train", tmp_path / "export", "--out", folder, "--settings", settings)[0] == 0
    model = Recommender.load(folder)
    assert [weight(model, "member-5", item) for item in ("exported", "only-posted")] == [1, 1]
    for table in folder.rglob("*.parquet"):
        assert "member-3," not in pl.read_parquet(table).write_csv()


def test_saving_takes_a_deleted_user_out_of_a_model_with_every_stage(own_city_model, tmp_path):
    own_city_model.post(DeleteUser(user="member-10"))
    asked = [{"viewing": "Office-1-1"}, {"query": "theatre"}]
    before = [own_city_model.recommend("member-1", 1, **each).items[0].item for each in asked]
    own_city_model.save(tmp_path / "model")
    for model in (own_city_model, Recommender.load(tmp_path / "model")):
        assert (
            "member-10" not in model.model.dataset.interactions["user"]
            and model.plan("member-1").steps
        )
        assert model.recommend("member-1", 1, **asked[0]).items[0].item == before[0]
        assert model.recommend("member-1", 1, **asked[1]).items[0].item.startswith("Theatre")


def sql(statement):
    def run(path):
        with closing(sqlite3.connect(path)) as database, database:
            assert database.execute(statement).rowcount

    return run


@pytest.mark.parametrize(
    "damage",
    [
        os.remove,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes().replace(b'"late"', b'"lute"')),
        lambda path: shutil.copyfile(path.parent.parent / "older.sqlite", path),
        sql("DELETE FROM changes"),
        sql("DELETE FROM changes WHERE number = 1"),
        sql("UPDATE changes SET change = 'nonsense'"),
        sql("DELETE FROM seal"),
    ],
)
def test_a_damaged_journal_is_refused_by_name(own_model, cli, tmp_path, damage):
    journal = tmp_path / "model/journal.sqlite"
    own_model.post(NewUser(user="late"))
    shutil.copyfile(journal, tmp_path / "older.sqlite")
    own_model.post(DeleteUser(user="member-3"))
    damage(journal)
    status, _, error = cli("recommend", journal.parent, "--user", "member-3")
    assert (status, error.count("\n")) == (1, 1) and "journal.sqlite" in error
    with pytest.raises(ModelError, match=r"journal\.sqlite"):
        own_model.save(journal.parent)


def test_exports_hold_no_deleted_user_and_no_visitor(own_model):
    own_model.recommend_for_history(["film-9"])
    own_model.post(DeleteUser(user="member-3"))
    users = set(own_model.users())
    assert {name[5:] for name in to_networkx(own_model.graph) if name.startswith("user:")} == users
    exported = to_hetero_data(own_model.graph)
    assert set(exported["user"].ids) == users and exported.validate()


def test_counts_stay_whole_after_a_deletion_or_a_dislike(own_model):
    own_model.post(*(Interaction(user=f"fan-{n}", item="hit") for n in range(40)))
    for n in range(39):
        own_model.post(
            DeleteUser(user=f"fan-{n}")
            if n % 2
            else Interaction(user=f"fan-{n}", item="hit", weight=-1)
        )
        assert own_model.neighbours("item:hit")[0].degree == 39 - n


def test_a_batch_run_finishes_without_a_user_deleted_meanwhile(own_model, tmp_path, monkeypatch):
    users, out, write, written = own_model.users()[:60], tmp_path / "a.jsonl", job.encoded, []
    gone = [users[0], users[35], users[59]]

    def deleting_midway(answers, suffix):
        written.append(suffix)
        chunk = write(answers, suffix)
        if len(written) == 3:
            own_model.post(*(DeleteUser(user=user) for user in gone))
        return chunk

    monkeypatch.setattr(job, "USERS_PER_CHUNK", 10)
    monkeypatch.setattr(job, "encoded", deleting_midway)
    assert job.write_answers(own_model, users, job.Job(), out) == 57
    assert [json.loads(line)["user"] for line in out.read_text().splitlines()] == [
        u for u in users if u not in gone
    ]
    assert not any(f'{user}"' in out.read_text() for user in gone)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "model"]


@pytest.mark.parametrize("umask", [0o022, 0o077, 0o002])
def test_every_file_follows_the_umask(city_model, city_folder, tmp_path, umask):
    earlier = os.umask(umask)
    try:
        model = Recommender.load(city_folder)
        model.save(tmp_path / "model")
        model.post(DeleteUser(user="member-3"))
        model.save(tmp_path / "model")
    finally:
        os.umask(earlier)
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode)
        for path in tmp_path.rglob("*")
        if path.is_file()
    }
    assert "model.safetensors" in modes and modes == dict.fromkeys(modes, 0o666 & ~umask)


def test_retraining_keeps_the_folders_stages_unless_told_to_drop_them(
    own_city_model, city, cli, tmp_path
):
    folder, settings = tmp_path / "model", tmp_path / "quick.toml"
    settings.write_text(QUICK_TOML)
    city.write_csv(tmp_path / "log")
    assert (
        cli(
            "train",
            tmp_path / "log",
            "--out",
            folder,
            "--settings",
            settings,
            "--drop",
            "plans",
            "--drop",
            "query",
        )[0]
        == 0
    )
    retrained = Recommender.load(folder)
    assert (
        retrained.model.tasks == ["viewing"]
        and retrained.report["viewing"]["settings"]["ranking_cases"] == 600
    )
    Recommender.train(city, settings=settings, seed=1).save(folder)
    assert Recommender.load(folder).recommend("member-1", viewing="Pub-1-1").items
    Recommender.train(city, settings=settings, drop=["viewing"]).save(folder)
    assert Recommender.load(folder).model.tasks == []
    # The model that was opened before all this still has every part.
    for options in ({"route": "policy"}, {"viewing": "Pub-1-1"}, {"query": "pub"}):
        assert own_city_model.recommend("member-1", **options).route in (
            options.get("route"),
            *options,
        )
    assert own_city_model.plan("member-1").steps


def test_a_stage_that_learned_nothing_is_named_and_not_served(city, cli, tmp_path):
    city.write_csv(tmp_path / "log")
    (tmp_path / "quick.toml").write_text(
        QUICK_TOML + "[plans]\nexamples = 20\nepochs = 1\nfewest_steps = 0\n"
    )
    out = cli(
        "train",
        tmp_path / "log",
        "--out",
        tmp_path / "m",
        "--settings",
        tmp_path / "quick.toml",
        "--with",
        "plans",
    )[1]
    assert "The plans stage learned nothing" in out
    with pytest.raises(NotTrainedError, match="learned nothing"):
        Recommender.load(tmp_path / "m").plan("member-1")


def test_a_posted_time_is_read_as_a_files_and_one_instant_counts_once(own_model):
    spellings = [
        20240131,
        "20240131",
        "2024-01-31T02:00+02:00",
        1706659200,
        "2024-01-31T00:00:00Z",
        datetime(2024, 1, 31),
    ]
    assert (
        sum(
            own_model.post(Interaction(user="late", item="film-9", time=time)) for time in spellings
        )
        == 1
    )
    assert own_model.paths("user:late", "item:film-9")[0][0][3:5] == (1, "2024-01-31T00:00:00")
    for wrong in ("soon", "03/04/2024", 1e30, ["2024"]):
        with pytest.raises(ValidationError):
            Interaction(user="late", item="film-9", time=wrong)


def test_a_post_to_a_log_of_positions_takes_the_users_next_position():
    log = Dataset.from_frames(pairs("ann:a,b bob:a").with_columns(time=pl.Series([1, 2, 7])))
    journal = Journal(None)
    journal.append(
        [
            Interaction(user=user, item=item)
            for user, item in (("ann", "c"), ("ann", "d"), ("cy", "a"))
        ],
        log.meanings,
    )
    assert (absorb(log, journal.entries()).interactions["time"] // 1000).to_list() == [
        1,
        2,
        7,
        3,
        4,
        1,
    ]
