import json
from pathlib import Path

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from connectionmind import Recommender
from connectionmind.errors import ModelError
from connectionmind.storage import folder as storage
from connectionmind.students.inference import Student

FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format-{version}") for version in (1, 2))


def test_the_folder_holds_only_safe_formats_and_the_whole_data(model_folder, model, split):
    suffixes = {path.suffix for path in model_folder.rglob("*") if path.is_file() and path.name != ".lock"}
    assert suffixes == {".json", ".parquet", ".safetensors"}
    for name, table in model.model.dataset.tables.items():
        assert_frame_equal(table, split.train.tables[name])


@pytest.mark.parametrize(
    "file", ["graph.safetensors", "student.safetensors", "nodes.parquet", "policy/model.safetensors"]
)
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_file_is_refused_by_name(own_model, tmp_path, file, damage):
    (path,) = tmp_path.glob(f"model/parts-*/{file}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match=file):
        Recommender.load(tmp_path / "model").recommend("member-1", route="policy")


def test_a_newer_format_is_refused(own_model, tmp_path):
    manifest = tmp_path / "model/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(ModelError, match="format 99"):
        Recommender.load(tmp_path / "model")


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_saving_never_touches_a_folder_that_is_not_a_model(own_model, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("{}")
    with pytest.raises(ModelError, match="is not a model"):
        own_model.save(tmp_path / "mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == [name]


@pytest.mark.parametrize("failing", ["graph.json", "student.safetensors", "manifest.json"])
def test_a_save_that_fails_midway_leaves_the_old_model(own_model, tmp_path, monkeypatch, failing):
    before, move = own_model.recommend("member-1", route="policy"), storage._move

    def fail(source, destination):
        if source.name == failing:
            raise OSError("No space left on device")
        move(source, destination)

    other = Recommender.load(tmp_path / "model")
    other.model.student = Student(other.model.student.weights | {"head.3.bias": np.ones(1, np.float32)})
    monkeypatch.setattr(storage, "_move", fail)
    with pytest.raises(ModelError, match="No space left"):
        other.save(tmp_path / "model")
    assert Recommender.load(tmp_path / "model").recommend("member-1", route="policy") == before
    monkeypatch.undo()
    other.save(tmp_path / "model")
    assert len(list(tmp_path.glob("model/parts-*"))) == 1
    assert Recommender.load(tmp_path / "model").recommend("member-1") == other.recommend("member-1")


def assert_recorded(model, recorded, **options):
    answer = model.recommend(recorded["user"], len(recorded["items"]), **options).to_dict()
    for entry, expected in zip(answer["items"], recorded["items"], strict=True):
        assert (entry["item"], entry["paths"][:1]) == (expected["item"], expected["paths"][:1])
        assert entry["score"] == pytest.approx(expected["score"], rel=0.05)


def test_a_stored_model_of_format_1_gives_its_recorded_answers_and_can_be_saved_again(tmp_path):
    Recommender.load(FORMAT_1 / "model").save(tmp_path)
    for model in map(Recommender.load, (FORMAT_1 / "model", tmp_path)):
        for recorded in map(json.loads, (FORMAT_1 / "answers.jsonl").read_text().splitlines()):
            assert_recorded(model, recorded, route=recorded["route"])
        assert "posted-user" in model.users() and "member-2" not in model.users()
        dataset = model.model.dataset
        assert dataset.interactions.height > 500 and dataset.queries.is_empty() and "category_path" in dataset.items


def test_a_stored_model_of_format_2_gives_its_recorded_answers():
    model = Recommender.load(FORMAT_2 / "model")
    for recorded in map(json.loads, (FORMAT_2 / "answers.jsonl").read_text().splitlines()):
        assert_recorded(model, recorded["answer"], **recorded["options"])
    recorded = json.loads((FORMAT_2 / "plan.json").read_text())
    plan = model.plan(recorded["user"], recorded["at"], recorded["here"])
    assert [step.venue.item for step in plan.steps] == [step["venue"]["item"] for step in recorded["steps"]]
    assert {hop.relation for hop in model.neighbours("item:posted-item")[1]} == {"semantic"}
