"""Erasing a user, refusing a cut-off export, and going back to the previous model."""

import gc
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from connectionmind import Dataset, DeleteUser, Interaction, NewItem, Recommender
from connectionmind.errors import ConflictError, DataError, ModelError, UnknownIdError
from connectionmind.serving.keeper import Keeper
from connectionmind.storage import erasure
from connectionmind.storage.journal import Journal
from connectionmind.storage.keeping import KeptModel
from connectionmind.support import folders
from tests.support import QUICK, QUICK_TOML, holding

BRIEF = replace(QUICK, folds=2, depth=1, fewest_steps=5, grpo_steps=0)


@pytest.fixture(scope="module")
def twice_trained(split, model_folder, tmp_path_factory):
    """Its present model knows a user with a tag of their own, and the previous one does not."""
    folder = shutil.copytree(model_folder, tmp_path_factory.mktemp("twice") / "model")
    tag = pl.DataFrame(
        [("film-9", "my-secret", "member-77", None)], split.train.tags.schema, orient="row"
    )
    without_one = split.train.without_nodes(["member-88"], [])
    Recommender.train(replace(without_one, tags=without_one.tags.vstack(tag)), settings=BRIEF).save(
        folder
    )
    return folder


@pytest.fixture
def folder(twice_trained, tmp_path):
    return shutil.copytree(twice_trained, tmp_path / "model")


def open_files(folder):
    held = [str(Path(entry.path).resolve()) for entry in os.scandir("/proc/self/fd")]
    held += Path("/proc/self/maps").read_text().splitlines()
    return [file for file in held if str(folder) in file]


def test_erasing_leaves_nothing_in_any_file_and_says_what_it_checked(folder, cli):
    model = Recommender.load(folder)
    model.post(Interaction(user="member-77", item="film-10", id="member-77/1"))
    model.refresh()
    (folder / folders.WORK).mkdir()
    (folder / folders.WORK / "terms.json").write_text('["my-secret"]')
    (folder / "notes.txt").write_text("mine")
    status, out, _ = cli("erase", folder, "--user", "member-77", "--json")
    assert status == 0 and not holding(folder, "member-77") and not holding(folder, "my-secret")
    receipt = json.loads(out)
    files = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    assert receipt["checked"].keys() == files - {"notes.txt"} and receipt["not_checked"] == [
        "notes.txt"
    ]
    assert (
        "member-77" not in model.users()
        and "is erased" in cli("erase", folder, "--user", "member-77")[1]
    )
    with pytest.raises(ConflictError, match="was deleted"):
        model.post(Interaction(user="member-77", item="film-9"))
    assert "member-77" not in Recommender.rollback(folder).users()


def test_a_user_whom_only_the_previous_model_knows_can_be_erased_and_an_unknown_one_cannot(folder):
    model = Recommender.load(folder)
    assert (
        holding(folder, "member-88")
        and model.erase("member-88")
        and not holding(folder, "member-88")
    )
    with pytest.raises(UnknownIdError):
        model.erase("mistyped")


def test_no_receipt_is_given_while_a_file_holds_the_user(folder, monkeypatch):
    monkeypatch.setattr(erasure, "purge_previous", lambda *_: None)
    with pytest.raises(ModelError, match="still holds the user"):
        Recommender.load(folder).erase("member-77")


@pytest.mark.parametrize("version", [1, 3])
def test_erasing_covers_earlier_formats(tmp_path, version):
    folder = shutil.copytree(
        Path(__file__).with_name(f"format-{version}") / "model", tmp_path / "model"
    )
    Recommender.load(folder).erase("member-2")
    assert not holding(folder, 'member-2"') and not holding(folder, "member-2,")
    assert (
        len(list(folder.glob("parts-*"))) == 1 and "posted-user" in Recommender.load(folder).users()
    )


def test_a_deleted_users_own_tags_go_at_once(folder):
    model = Recommender.load(folder)
    assert model.search("my-secret")
    model.post(DeleteUser(user="member-77"))
    assert not model.search("my-secret") and "tag:my-secret" not in str(
        model.neighbours("item:film-9")[1]
    )
    assert b"member-77" not in (folder / folders.JOURNAL).read_bytes()


def test_what_a_killed_refresh_left_goes_at_the_next(own_model, tmp_path, monkeypatch):
    own_model.post(DeleteUser(user="member-59"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(KeptModel, "_reopen", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        own_model.refresh()
    model = Recommender.load(tmp_path / "model")
    assert holding(tmp_path / "model", "member-59") and model.is_refresh_due
    assert (
        model.refresh() == 0
        and not holding(tmp_path / "model", "member-59")
        and not model.is_refresh_due
    )


def test_a_file_that_cannot_be_deleted_is_an_error_until_it_is_gone(
    own_model, tmp_path, monkeypatch
):
    remove_tree = shutil.rmtree

    def as_on_windows(path, *arguments, **options):
        if Path(path).name.startswith("parts-"):
            raise PermissionError(13, "The file is used by another process")
        remove_tree(path, *arguments, **options)

    monkeypatch.setattr(shutil, "rmtree", as_on_windows)
    with pytest.raises(ModelError, match=r"parts-.*could not be deleted \(The file is used"):
        own_model.erase("member-59")
    monkeypatch.undo()
    assert own_model.erase("member-59") and not holding(tmp_path / "model", "member-59")


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's list of open files")
def test_a_replaced_model_is_closed_without_waiting_for_the_collector(folder):
    keeper = Keeper(Recommender.load(folder))
    other = Recommender.load(folder)
    for model in (keeper.model, other):
        model.recommend("member-5", route="policy")
    del model
    gc.disable()
    try:
        other.erase("member-77")
        assert keeper.take_up()
        keeper.release_replaced()
        assert open_files(folder)
        assert [file for file in open_files(folder) if "deleted" in file] == []
    finally:
        gc.enable()


def test_a_batch_can_skip_a_deleted_users_event_and_say_so(own_model, cli, tmp_path):
    own_model.post(DeleteUser(user="member-3"))
    batch = [
        Interaction(user=user, item="film-9", id=user) for user in ("early", "member-3", "late")
    ]
    with pytest.raises(ConflictError):
        own_model.post(*batch)
    posted = own_model.post(*batch, skip_removed=True)
    assert (posted, posted.skipped) == (2, [1]) and {"early", "late"} <= set(own_model.users())
    (tmp_path / "batch.jsonl").write_text("\n".join(change.model_dump_json() for change in batch))
    said = cli("post", tmp_path / "model", tmp_path / "batch.jsonl", "--skip-removed")[1]
    assert "Stored 0 changes; 2 were there" in said and "change number 2" in said


@pytest.mark.parametrize("loss", ["rows", "users"])
def test_a_training_that_has_lost_much_is_refused_unless_it_is_meant(
    own_model, split, cli, tmp_path, loss
):
    folder, log = tmp_path / "model", split.train.interactions
    log = (
        log.head(log.height // 2)
        if loss == "rows"
        else log.with_columns(user="other-" + pl.col("user"))
    )
    smaller = Dataset.from_frames(log.select("user", "item", "time"))
    smaller.write_csv(tmp_path / "export")
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    status, _, error = cli(
        "train", tmp_path / "export", "--out", folder, "--settings", tmp_path / "quick.toml"
    )
    assert (status, error.count("\n")) == (1, 1) and "--allow-smaller" in error
    model = Recommender.train(smaller, settings=BRIEF)
    with pytest.raises(
        DataError, match="interactions, where" if loss == "rows" else "users of the model"
    ):
        model.save(folder)
    assert Recommender.load(folder).model_version == own_model.model_version
    model.save(folder, allow_smaller=True)
    assert Recommender.load(folder).model_version == model.model_version


def test_a_rollback_keeps_posts_and_deletions_and_can_be_undone(folder, model, cli, tmp_path):
    keeper = Keeper(Recommender.load(folder))
    newer = keeper.model
    newer.post(Interaction(user="late", item="film-9"), NewItem(item="film-9", title="Posted"))
    newer.post(DeleteUser(user="member-3"))
    newer.refresh()
    assert cli("rollback", folder)[0] == 0 and keeper.take_up()
    older = keeper.model
    assert (
        older.report == model.report
        and "member-88" in older.users()
        and "member-3" not in older.users()
    )
    assert older.paths("user:late", "item:film-9")[0][0].weight == 1 and older.search("Posted")
    assert Recommender.rollback(folder).model_version == newer.model_version


def test_a_first_model_has_nothing_to_go_back_to(own_model, cli, tmp_path):
    own_model.post(Interaction(user="late", item="film-9"))
    own_model.refresh()
    assert "no previous model" in cli("rollback", tmp_path / "model")[2]


def test_an_acknowledged_deletion_is_synced_with_its_folder(own_model, tmp_path, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(
        os,
        "fsync",
        lambda descriptor: synced.append(os.fstat(descriptor).st_ino) or sync(descriptor),
    )
    own_model.post(DeleteUser(user="member-3"))
    assert synced == [
        path.stat().st_ino for path in (tmp_path / "model/removals.json", tmp_path / "model")
    ]
    with Journal(tmp_path / "model")._database() as database:
        assert database.execute("PRAGMA synchronous").fetchone() == (3,)  # EXTRA
