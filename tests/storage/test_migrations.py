"""A stored model of each released format."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from connectionmind import Dataset, Interaction, Recommender
from connectionmind.datasets.earlier_formats import migrated
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.errors import ModelError
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs.changes import removals_in
from connectionmind.storage import migrations
from connectionmind.storage.absorbing import absorb
from connectionmind.storage.journal import Journal, _digest
from tests.support import check_paths, items


@pytest.fixture
def stored(request, tmp_path):
    source = Path(__file__).with_name(f"format-{request.param}")
    return shutil.copytree(source, tmp_path / "stored")


def assert_whole(model, old_parts, entries):
    dataset = Dataset.read_parquet(old_parts / "tables")
    deleted = removals_in(entries).users_among(dataset.ids("user"))
    tables = migrated(dataset).without_nodes(deleted, []).tables
    for name, table in model.model.dataset.tables.items():
        assert_frame_equal(table, tables[name])
    for change in (entry.change for entry in entries):
        if change.type == "interaction":
            assert len(model.paths(f"user:{change.user}", f"item:{change.item}")[0]) == 1
    assert not removals_in(entries).users_among(model.users())


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_format_1_is_upgraded_by_its_command_and_keeps_its_old_parts(stored, cli):
    folder = stored / "model"
    (old_parts,), entries, old_manifest = (
        folder.glob("parts-*"),
        Journal(folder).entries(),
        (folder / "manifest.json").read_text(),
    )
    status, out, progress = cli("upgrade", folder)
    assert status == 0 and "Upgraded" in out and "Label fold 1" in progress
    assert "needs no upgrade" in cli("upgrade", folder)[1]
    model = Recommender.load(folder)
    assert_whole(model, old_parts, entries)
    assert (
        Journal(folder).entries() == entries
        and "posted-user" in model.users()
        and "member-2" not in model.users()
    )
    audit = Audit(absorb(model.model.dataset, entries))
    kept = []
    for recorded in map(json.loads, (stored / "answers.jsonl").read_text().splitlines()):
        answer = model.recommend(recorded["user"], 30, recorded["route"])
        kept += [entry["item"] in items(answer) for entry in recorded["items"]]
        for entry in answer[:10]:
            assert check_paths(audit, answer.user, entry.item, entry.paths)
    # It is trained anew, so its lists differ. By chance a tenth of the items would be kept.
    assert sum(kept) > len(kept) / 2

    model.save(folder)
    assert old_parts.exists() and (folder / "manifest.format-1.json").read_text() == old_manifest
    (folder / "manifest.format-1.json").unlink()
    model.save(folder)
    assert not old_parts.exists()


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_format_2_is_upgraded_when_it_is_loaded_with_every_stage(stored):
    folder = stored / "model"
    (old_parts,), entries = folder.glob("parts-*"), Journal(folder).entries()
    model = Recommender.load(folder)
    assert_whole(model, old_parts, entries)
    assert (
        model.model.tasks == ["viewing", "query", "plans"]
        and model.model.stored.manifest["format_version"] == 4
    )
    for recorded in map(json.loads, (stored / "answers.jsonl").read_text().splitlines()):
        answer = model.recommend(recorded["answer"]["user"], **recorded["options"])
        assert answer.route == recorded["answer"]["route"]
        if answer.route == "viewing":
            assert items(answer)[0] == recorded["answer"]["items"][0]["item"]
    recorded = json.loads((stored / "plan.json").read_text())
    plan = model.plan(recorded["user"], recorded["at"], recorded["here"])
    assert [step.category for step in plan.steps] == [
        step["category"] for step in recorded["steps"]
    ]
    assert {hop.relation for hop in model.neighbours("item:posted-item")[1]} == {"semantic"}


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_a_folder_that_cannot_be_written_still_opens(stored, monkeypatch):
    monkeypatch.setattr(migrations, "can_upgrade", lambda folder: False)
    files = {path: path.read_bytes() for path in stored.rglob("*") if path.is_file()}
    users = Recommender.load(stored / "model").users()
    assert "posted-user" in users and "member-2" not in users
    assert files == {path: path.read_bytes() for path in stored.rglob("*") if path.is_file()}


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_an_emptied_journal_stops_the_upgrade(stored):
    (stored / "model/journal.sqlite").write_bytes(b"")
    with pytest.raises(ModelError, match=r"journal\.sqlite"):
        Recommender.load(stored / "model")


@pytest.mark.parametrize("stored", [3, 4], indirect=True)
def test_a_format_that_opens_as_it_is_gives_its_recorded_answers_with_every_stage(stored):
    model = Recommender.load(stored / "model")
    assert "posted-user" in model.users() and "member-2" not in model.users()
    for recorded in map(json.loads, (stored / "answers.jsonl").read_text().splitlines()):
        user = recorded["answer"]["user"]
        entries = recorded["answer"]["items"]
        options = recorded["options"]
        if "query" in options:  # these were recorded without the user's own items
            options["exclude"] = [
                match.node.name[5:] for match in model.match(f"user:{user}", "interacted").matches
            ]
        answer = model.recommend(user, **options)
        assert (answer.route, items(answer)) == (
            recorded["answer"]["route"],
            [entry["item"] for entry in entries],
        )
        assert [entry.score for entry in answer] == pytest.approx(
            [entry["score"] for entry in entries], abs=3e-3
        )
    recorded = json.loads((stored / "plan.json").read_text())
    plan = model.plan(recorded["user"], recorded["at"], recorded["here"])
    assert [step.category for step in plan.steps] == [
        step["category"] for step in recorded["steps"]
    ]


@pytest.mark.parametrize("stored", [3], indirect=True)
def test_a_negative_weight_in_a_format_3_journal_stays_a_dislike(stored):
    folder = stored / "model"
    post = Interaction(user="posted-user", item="Pub-0-0", weight=-1)
    with closing(sqlite3.connect(folder / "journal.sqlite")) as database, database:
        database.execute(
            "INSERT INTO changes VALUES (4, 'earlier', 1798782231946, ?)", [post.model_dump_json()]
        )
        digest = hex(_digest(database.execute("SELECT * FROM changes")))
        database.execute("UPDATE seal SET digest = ?, last = 4", [digest])

    def is_offered(model):
        return "Pub-0-0" in items(model.recommend("posted-user", 1000, repeats=True))

    model = Recommender.load(folder)
    assert not is_offered(model)
    # This rewrites the journal in the present version, and would outweigh a mere return.
    model.post(Interaction(user="posted-user", item="Pub-0-0", weight=5))
    assert [entry.strength for entry in Journal(folder).entries() if entry.key == "earlier"] == [
        DISLIKE
    ]
    assert not is_offered(Recommender.load(folder))
