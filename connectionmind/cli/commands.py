"""One function for each command. Each imports what it needs, so that none waits for another's libraries."""

from __future__ import annotations

import json
import os
import shutil
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from connectionmind.cli.text import answer_text, calls_text, explanation_text, itinerary_text, report_text
from connectionmind.errors import DataError, OptionError, require_extra
from connectionmind.progress import log, track

if TYPE_CHECKING:
    from connectionmind.datasets import Dataset, ReadOptions
    from connectionmind.planning.planner import Planner
    from connectionmind.recommender import Recommender
    from connectionmind.training.settings import Settings


def is_main_process() -> bool:
    """Under `accelerate launch` every process trains, and the first one speaks and saves."""
    return os.environ.get("RANK", "0") == "0"


def demo(arguments: Namespace) -> None:
    from connectionmind.cli.demo import run_demo

    run_demo(arguments.out, arguments.stages)


def split(arguments: Namespace) -> None:
    from connectionmind.datasets import split_dataset
    from connectionmind.datasets.dataset import write_csv

    train_folder, test_file = arguments.out / "train", arguments.out / "test.csv"
    if taken := [path for path in (train_folder, test_file) if path.exists()]:
        raise DataError(f"{taken[0]}: already exists; choose another --out, or remove it")
    parts = split_dataset(_dataset(arguments), arguments.test_share, arguments.seed)
    if parts.test.is_empty():
        raise DataError(f"{arguments.data}: too small to split; no user has a new item to hold out")
    parts.train.write_csv(train_folder)
    write_csv(parts.test, test_file)
    print(f"{train_folder}: {parts.train.summary()}\n{test_file}: {parts.test.height:,} new pairs of user and item")


def train(arguments: Namespace) -> None:
    from connectionmind.storage.folder import WORK, check_destination, read_manifest

    check_destination(arguments.out)
    if arguments.journal_of:
        read_manifest(arguments.journal_of)
    dataset = _dataset(arguments)

    from connectionmind.recommender import Recommender

    # Several processes must all run the same stages, so they never resume.
    work = None if "RANK" in os.environ else arguments.out / WORK
    model = Recommender.train(
        dataset,
        policy=arguments.policy,
        seed=arguments.seed,
        minutes=arguments.minutes,
        settings=arguments.settings,
        stages=arguments.stages,
        journal_of=arguments.journal_of or arguments.out,
        work=work,
    )
    if is_main_process():
        model.save(arguments.out)
        shutil.rmtree(arguments.out / WORK, ignore_errors=True)
        print(f"{report_text(model.report)}\nSaved to {arguments.out}")


def recommend(arguments: Namespace) -> None:
    from connectionmind.batch.job import Job, check_output, write_answers

    if arguments.out:
        check_output(arguments.out)
    elif arguments.ray:
        raise OptionError("--ray needs --out FILE")
    model = _model(arguments)
    users = model.users() if arguments.all else [arguments.user]
    job = Job(
        arguments.k,
        arguments.route,
        arguments.repeats,
        arguments.end_user,
        arguments.viewing,
        arguments.at,
        arguments.query,
    )
    if arguments.out:
        from connectionmind.batch.on_cores import CoreScorer, usual_workers
        from connectionmind.batch.on_ray import RayScorer

        ray = arguments.ray and RayScorer(arguments.ray, arguments.student_actors, arguments.policy_actors)
        workers = arguments.workers or usual_workers(len(users), job)
        write_answers(model, users, job, arguments.out, ray or (CoreScorer(workers) if workers > 1 else None))
        log.info("Wrote the answers for %s users to %s", f"{len(users):,}", arguments.out)
        return
    for answer in track(job.answers(model, users), "users", len(users)):
        print(json.dumps(answer.to_dict()) if arguments.json else answer_text(answer))


def explain(arguments: Namespace) -> None:
    model = _model(arguments)
    explanation = model.explain(arguments.user, arguments.item, arguments.route)
    if arguments.out:
        from connectionmind.serving.exports import write_explanation

        write_explanation(explanation, model.graph.nodes.title_of, arguments.out)
        log.info("Wrote %s", arguments.out)
    else:
        print(
            json.dumps(explanation.to_dict())
            if arguments.json
            else explanation_text(explanation, model.graph.nodes.title_of)
        )


def plan(arguments: Namespace) -> None:
    if arguments.context:
        from connectionmind.planning.examples import read_context

        if arguments.at or arguments.near:
            raise OptionError("--at and --near go with --user; a context file holds its own time and place")
        context = read_context(arguments.context)
        planned = _planner(arguments).plan(context)
        print(json.dumps(planned._asdict()) if arguments.json else calls_text(planned.calls))
        return
    model = _model(arguments)
    itinerary = model.plan(arguments.user, arguments.at, arguments.near)
    itinerary = itinerary.for_end_user() if arguments.end_user else itinerary
    print(json.dumps(itinerary.to_dict()) if arguments.json else itinerary_text(itinerary, model.graph.nodes.title_of))


def train_planner(arguments: Namespace) -> None:
    from connectionmind.planning.examples import read_examples
    from connectionmind.planning.library import ToolLibrary
    from connectionmind.storage.folder import PLANNER, check_destination

    check_destination(arguments.out, PLANNER)
    examples, library, settings = (
        read_examples(arguments.examples),
        ToolLibrary.read(arguments.tools),
        _settings(arguments),
    )

    from connectionmind.planning.planner import Planner

    Planner.train(examples, library, settings=settings.plans, seed=arguments.seed).save(arguments.out)
    print(f"Saved to {arguments.out}")


def evaluate(arguments: Namespace) -> None:
    from connectionmind.evaluation import scoring

    model, options = _model(arguments), _read_options(arguments)
    scores = scoring.evaluate(model, arguments.test, arguments.route, repeats=arguments.repeats, options=options)
    print(json.dumps(scores, indent=2))


def explore(arguments: Namespace) -> None:
    from connectionmind.cli.explorer import TerminalExplorer

    TerminalExplorer(_model(arguments)).run()


def serve(arguments: Namespace) -> None:
    require_extra("fastapi", "serve")
    require_extra("uvicorn", "serve")
    from connectionmind.serving.server import listen, run_server
    from connectionmind.storage.folder import MODEL, PLANNER, read_manifest

    token = os.environ.get("CONNECTIONMIND_TOKEN") or None
    with listen(arguments.host, arguments.port, token) as listener:
        is_planner = read_manifest(arguments.model, MODEL, PLANNER)["format"] == PLANNER
        run_server(_planner(arguments) if is_planner else _model(arguments), listener, token)


def bench(arguments: Namespace) -> None:
    if arguments.task:
        return _bench_stage(arguments)
    if arguments.tools or arguments.judge:
        raise OptionError("--tools and --judge go with --task plans")
    require_extra("matplotlib", "bench")
    from connectionmind.benchmark.runner import run_benchmark
    from connectionmind.datasets import Split, read_interactions, split_dataset

    dataset = _dataset(arguments)
    if arguments.test:
        parts = Split(dataset, read_interactions(arguments.test, _read_options(arguments)))
    else:
        parts = split_dataset(dataset)
    run_benchmark(parts, arguments.out, _settings(arguments), arguments.seeds, skip=arguments.skip)
    print(f"Wrote {arguments.out / 'report.html'} and {arguments.out / 'results.json'}")
    return None


def _bench_stage(arguments: Namespace) -> None:
    from connectionmind.benchmark import plans, queries, viewing
    from connectionmind.benchmark.stage import StageBenchmark, write_results
    from connectionmind.planning.chat import Chat

    if (arguments.tools or arguments.judge) and arguments.task != "plans":
        raise OptionError("--tools and --judge go with --task plans")
    settings, judge = _settings(arguments), arguments.judge and Chat(*arguments.judge)
    if arguments.tools:
        results = plans.on_examples(Path(arguments.data), arguments.tools, settings.plans, judge)
    elif not arguments.test:
        raise OptionError(f"--task {arguments.task} needs --test FILE")
    else:
        benchmark = StageBenchmark(
            _dataset(arguments), arguments.test, _read_options(arguments), arguments.out, settings
        )
        tasks = {"viewing": viewing.run, "query": queries.run, "plans": lambda given: plans.on_check_ins(given, judge)}
        results = tasks[arguments.task](benchmark)
    print(write_results(results, arguments.out / f"{arguments.task}.json"))


def _settings(arguments: Namespace) -> Settings:
    from connectionmind.training.settings import Settings

    return Settings.read(arguments.settings) if arguments.settings else Settings()


def _planner(arguments: Namespace) -> Planner:
    from connectionmind.planning.planner import Planner

    return Planner.load(arguments.model, arguments.plan_backend)


def _read_options(arguments: Namespace, bounding_box: tuple[float, float, float, float] | None = None) -> ReadOptions:
    from connectionmind.datasets import ReadOptions

    return ReadOptions(
        dict(arguments.column), arguments.time_format, dict(arguments.kind), arguments.min_rating, bounding_box
    )


def _dataset(arguments: Namespace) -> Dataset:
    from connectionmind.datasets import read_dataset

    return read_dataset(arguments.data, _read_options(arguments, arguments.bbox))


def _model(arguments: Namespace) -> Recommender:
    from connectionmind.storage.folder import read_manifest

    read_manifest(arguments.model)  # a mistyped folder is reported before the slow imports
    from connectionmind.recommender import Recommender

    options = ("policy_share", "deadline", "backend", "plan_backend")
    return Recommender.load(
        arguments.model, **{name: getattr(arguments, name) for name in options if name in arguments}
    )
