"""The manual's examples, run on stored models. What they print must be what the manual shows."""

import doctest
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from connectionmind import PlanSettings, Settings
from connectionmind.cli.parser import build_parser
from connectionmind.datasets.demo import generate_demo
from connectionmind.evaluation.benchmarks import runner
from connectionmind.tasks.plans import training
from connectionmind.training import optional
from tests.support import FIXED_MODEL, QUICK

ROOT = Path(__file__).parent.parent
BRIEFLY = PlanSettings(fewest_steps=200)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


def examples():
    """Each block of Python, with the block of text right after it."""
    pattern = r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?"
    return [
        pytest.param(code, output, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (code, output) in enumerate(re.findall(pattern, page.read_text(), re.S))
    ]


def assert_shown(shown, printed):
    """In the manual, "..." stands for any text."""
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize(("code", "shown"), examples())
def test_python_examples_print_what_is_shown(code, shown, tmp_path, monkeypatch, capsys):
    generate_demo(60).write_csv(tmp_path / "my-data")
    shutil.copytree(FIXED_MODEL, tmp_path / "my-model")
    shutil.copytree(ROOT / "tests/storage/format-4/model", tmp_path / "city-model")
    monkeypatch.chdir(tmp_path)
    train, plan = optional.train_all, training.train_planner

    def train_briefly(data, method, settings, *rest):
        return train(data, method, replace(QUICK, keep_grpo=settings.keep_grpo), *rest)

    monkeypatch.setattr(optional, "train_all", train_briefly)
    monkeypatch.setattr(
        training, "train_planner", lambda rows, tools, _, seed: plan(rows, tools, BRIEFLY, seed)
    )
    monkeypatch.setattr(runner.Settings, "of", lambda given, *_: given or QUICK)
    monkeypatch.setattr(runner, "BASELINES", {})
    exec(code, {})
    assert_shown(shown, capsys.readouterr().out)


def test_the_tutorial_shows_how_the_real_data_is_read(shared, cli, tmp_path, monkeypatch):
    published = shared / "data/native/hetrec2011-lastfm-2k"
    shutil.make_archive(tmp_path / published.name, "zip", published)
    monkeypatch.setenv("CONNECTIONMIND_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    steps = re.findall(
        r"connectionmind ((?:check|split) [^\n]*)\n```\n\n```text\n(.*?)```", tutorial, re.S
    )
    assert len(steps) == 2
    for command, shown in steps:
        assert_shown(shown, cli(*command.split())[1])


@pytest.mark.parametrize(
    "code", [block for block in blocks("sh") if "connectionmind " in block.values[0]]
)
def test_commands_exist_with_these_options(code):
    for line in re.findall(r"\bconnectionmind (.*)", code):
        assert (
            build_parser().parse_args(shlex.split(line, comments=True)).command == line.split()[0]
        )


@pytest.mark.parametrize("code", blocks("toml"))
def test_settings_examples_are_valid(code, tmp_path):
    (tmp_path / "settings.toml").write_text(code)
    assert Settings.read(tmp_path / "settings.toml") != Settings()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))
                for heading in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]
