import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from connectionmind import Recommender
from connectionmind.cli import main
from connectionmind.datasets import split_dataset
from tests.support import FIXED_MODEL, QUICK, city_dataset, rich_dataset, staged, write_tiny_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="use a stored model, and leave out slow tests and those of the optional stages",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        slow = [
            item
            for item in items
            if "city_folder" in item.fixturenames or item.get_closest_marker("slow")
        ]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and the independent scorer."""
    if "CONNECTIONMIND_SHARED" not in os.environ:
        pytest.skip("CONNECTIONMIND_SHARED is not set")
    return Path(os.environ["CONNECTIONMIND_SHARED"])


@pytest.fixture(scope="session")
def split():
    return split_dataset(rich_dataset())


@pytest.fixture(scope="session")
def model_folder(split, tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("trained") / "model"
    if pytestconfig.getoption("quick"):
        return shutil.copytree(FIXED_MODEL, folder)
    Recommender.train(split.train, settings=QUICK).save(folder)
    return folder


@pytest.fixture(scope="session")
def model(model_folder):
    """Shared by all tests: post nothing to it."""
    return Recommender.load(model_folder)


@pytest.fixture
def own_model(model_folder, tmp_path):
    """A copy in tmp_path/model that a test may change."""
    copy = Recommender.load(model_folder)
    copy.save(tmp_path / "model")
    return copy


@pytest.fixture(scope="session")
def city():
    return city_dataset()


@pytest.fixture(scope="session")
def staged_settings(tmp_path_factory):
    return staged(write_tiny_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="session")
def city_folder(city, staged_settings, tmp_path_factory):
    """A model with every optional stage. Its finished stages lie beside it, in `work`."""
    folder = tmp_path_factory.mktemp("city")
    stages = ["viewing", "query", "plans"]
    Recommender.train(city, settings=staged_settings, stages=stages, work=folder / "work").save(
        folder / "model"
    )
    return folder / "model"


@pytest.fixture(scope="session")
def city_model(city_folder):
    """Shared by all tests: post nothing to it."""
    return Recommender.load(city_folder)


@pytest.fixture
def own_city_model(city_folder, tmp_path):
    copy = Recommender.load(city_folder)
    copy.save(tmp_path / "model")
    return copy


@pytest.fixture
def cli(capsys):
    """Runs a command, and gives its exit status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
