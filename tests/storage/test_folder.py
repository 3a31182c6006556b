import json

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from connectionmind import Recommender
from connectionmind.errors import ModelError
from connectionmind.storage import formats
from connectionmind.support import folders as storage


def test_the_folder_holds_only_safe_formats_and_the_whole_data(model_folder, model, split):
    suffixes = {
        path.suffix
        for path in model_folder.rglob("*")
        if path.is_file() and path.name not in (".lock", "journal.writes")
    }
    assert suffixes == {".json", ".parquet", ".safetensors", ".sqlite"}
    for name, table in model.model.dataset.tables.items():
        assert_frame_equal(table, split.train.tables[name])


@pytest.mark.parametrize(
    "file",
    ["graph.safetensors", "ranker.safetensors", "nodes.parquet", "graph_model/model.safetensors"],
)
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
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


@pytest.mark.parametrize("failing", ["graph.json", "ranker.safetensors", "manifest.json"])
def test_a_save_that_fails_midway_leaves_the_old_model(own_model, tmp_path, monkeypatch, failing):
    before, move = own_model.recommend("member-1", route="policy"), storage._move

    def fail(source, destination):
        if destination.name == failing:
            raise OSError("No space left on device")
        move(source, destination)

    other = Recommender.load(tmp_path / "model")
    other.model.student.ranker.weights["output.bias"] = np.ones(1, np.float32)
    monkeypatch.setattr(storage, "_move", fail)
    with pytest.raises(ModelError, match="No space left"):
        other.save(tmp_path / "model")
    assert Recommender.load(tmp_path / "model").recommend("member-1", route="policy") == before
    monkeypatch.undo()
    other.save(tmp_path / "model")
    assert len(list(tmp_path.glob("model/parts-*"))) == 1
    assert Recommender.load(tmp_path / "model").recommend("member-1") == other.recommend("member-1")


def test_a_model_laid_out_by_other_names_is_refused(model_folder, monkeypatch):
    monkeypatch.setitem(
        formats.BUILT_IN_NAMES,
        "list features",
        ["a_new_one", *formats.BUILT_IN_NAMES["list features"]],
    )
    with pytest.raises(ModelError, match="other list features"):
        Recommender.load(model_folder)
