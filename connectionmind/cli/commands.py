"""One function for each command, which `main` finds by the command's name.

Each imports what it needs, so that none waits for another's libraries.
"""

from __future__ import annotations

import json
import os
from argparse import Namespace
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING

from connectionmind.cli.bench import bench_recommendations, bench_stage
from connectionmind.cli.check import check_data
from connectionmind.cli.opening import open_model, open_planner, settings_of
from connectionmind.cli.reading import open_dataset, read_options
from connectionmind.cli.text import (
    answer_text,
    audience_text,
    calls_text,
    clicks_text,
    explanation_text,
    itinerary_text,
    matches_text,
    receipt_text,
    report_text,
)
from connectionmind.errors import DataError, OptionError, require_extra
from connectionmind.evaluation import training_summary
from connectionmind.support.progress import log, track

if TYPE_CHECKING:
    from connectionmind.answers.results import Answer
    from connectionmind.recommender import Recommender
    from connectionmind.serving.batch.job import Job


def is_main_process() -> bool:
    """Under `accelerate launch` every process trains, and the first one speaks and saves."""
    return os.environ.get("RANK", "0") == "0"


def demo(arguments: Namespace) -> None:
    from connectionmind.cli.demo import run_demo

    run_demo(arguments.out, arguments.stages)


def check(arguments: Namespace) -> None:
    check_data(arguments)


def split(arguments: Namespace) -> None:
    from connectionmind.datasets import split_dataset
    from connectionmind.datasets.dataset import write_csv

    train_folder = arguments.out / "train"
    test_file = arguments.out / "test.csv"
    for path in (train_folder, test_file):
        if path.exists():
            raise DataError(f"{path}: already exists; choose another --out, or remove it")
    parts = split_dataset(
        open_dataset(arguments),
        test_share=arguments.test_share,
        seed=arguments.seed,
        protocol=arguments.protocol,
        cutoff=arguments.cutoff,
        core=arguments.core,
    )
    if parts.test.is_empty():
        if arguments.cutoff:
            raise DataError(f"from {arguments.cutoff} on no user has a new item to hold out")
        raise DataError("the data is too small to split: no user has a new item to hold out")

    parts.train.write_csv(train_folder)
    write_csv(parts.test, test_file)
    print(f"{train_folder}: {parts.train.summary()}")
    print(f"{test_file}: {parts.test.height:,} new pairs of user and item")
    unscorable = parts.test.join(parts.train.interactions, on="user", how="anti")
    if unscorable.height:
        test_users = parts.test["user"].n_unique()
        unscorable_users = unscorable["user"].n_unique()
        print(
            f"{unscorable_users:,} of its {test_users:,} users, with {unscorable.height:,} pairs, "
            "have no history in train/, and evaluate will leave them out"
        )


def train(arguments: Namespace) -> None:
    from connectionmind.support.folders import WORK, check_destination, read_manifest, remove

    check_destination(arguments.out)
    if arguments.journal_of:
        read_manifest(arguments.journal_of)
    dataset = open_dataset(arguments)

    from connectionmind.recommender import Recommender
    from connectionmind.storage.versions import check_not_smaller

    # Saving checks this too, but only after the minutes that training takes.
    if not arguments.allow_smaller:
        check_not_smaller(arguments.out, dataset, dataset.interactions.height)

    # Several processes must all run the same stages, so they never resume.
    work = None if "RANK" in os.environ else arguments.out / WORK
    model = Recommender.train(
        dataset,
        policy=arguments.policy,
        seed=arguments.seed,
        minutes=arguments.minutes,
        settings=arguments.settings,
        budget=arguments.budget,
        depth=arguments.depth,
        predict=arguments.predict,
        stages=arguments.stages,
        drop=arguments.drop,
        journal_of=arguments.journal_of or (arguments.out if arguments.out.exists() else None),
        work=work,
    )
    if is_main_process():
        model.save(arguments.out, allow_smaller=arguments.allow_smaller)
        remove(arguments.out / WORK)
        print(f"{report_text(model.report)}\nSaved to {arguments.out}")


def rollback(arguments: Namespace) -> None:
    from connectionmind.storage import versions

    manifest = versions.rollback(arguments.model)
    if "trained" in manifest:
        which = f"that was trained at {manifest['trained']}"
    else:
        which = "of an earlier release"
    print(f"{arguments.model} is again the model {which}. Another rollback undoes this one.")


def backup(arguments: Namespace) -> None:
    from connectionmind.storage.backup import back_up

    back_up(arguments.model, arguments.out)
    print(f"Copied {arguments.model} to {arguments.out}")


def erase(arguments: Namespace) -> None:
    if not arguments.user.strip():
        raise OptionError("--user must be a user's id")
    receipt = open_model(arguments).erase(arguments.user)
    print(json.dumps(receipt.to_dict()) if arguments.json else receipt_text(receipt))


def upgrade(arguments: Namespace) -> None:
    from connectionmind.storage import migrations

    if migrations.upgrade(arguments.model):
        print(
            f"Upgraded {arguments.model}. "
            "Its earlier parts stay until you delete them and manifest.format-*.json."
        )
    else:
        print(f"{arguments.model} opens as it is, and needs no upgrade.")


def recommend(arguments: Namespace) -> None:
    from connectionmind.serving.batch.job import check_output

    if arguments.out and arguments.history:
        raise OptionError("--out is for users; print a history's answer with --json")
    if arguments.out:
        check_output(arguments.out)
    elif arguments.ray:
        raise OptionError("--ray needs --out FILE")
    model = open_model(arguments)
    job = _job(arguments)
    if arguments.history:
        answer = model.recommend_for_history(arguments.history, **job.options)
        _show(answer.for_end_user() if job.end_user else answer, arguments)
        return

    if not arguments.all and not arguments.allow_unknown:
        model.graph.nodes.number(f"user:{arguments.user}")  # raises for an unknown user
    users = model.users() if arguments.all else [arguments.user]
    if arguments.out:
        _write_batch(model, users, job, arguments)
    elif arguments.all:
        _show_batch(model, users, job, arguments)
    else:
        answer = model.recommend(arguments.user, allow_unknown=True, **job.options)
        _show(answer.for_end_user() if job.end_user else answer, arguments)


def _job(arguments: Namespace) -> Job:
    from connectionmind.serving.batch.job import Job

    return Job(**{field.name: getattr(arguments, field.name) for field in fields(Job)})


def _write_batch(model: Recommender, users: list[str], job: Job, arguments: Namespace) -> None:
    from connectionmind.serving.batch.job import Scorer, in_this_process, write_answers
    from connectionmind.serving.batch.on_cores import CoreScorer, usual_workers
    from connectionmind.serving.batch.on_ray import RayScorer

    workers = arguments.workers or usual_workers(len(users), job)
    scorer: Scorer = in_this_process
    if arguments.ray:
        scorer = RayScorer(arguments.ray, arguments.student_actors, arguments.policy_actors)
    elif workers > 1:
        scorer = CoreScorer(workers)
    written = write_answers(model, users, job, arguments.out, scorer)
    log.info("Wrote the answers for %s users to %s", f"{written:,}", arguments.out)


def _show_batch(model: Recommender, users: list[str], job: Job, arguments: Namespace) -> None:
    from connectionmind.serving.batch.job import USERS_PER_CHUNK

    starts = range(0, len(users), USERS_PER_CHUNK)
    for start in track(starts, "chunks of users", len(users) // USERS_PER_CHUNK + 1):
        for answer in job.answers(model, users[start : start + USERS_PER_CHUNK]):
            _show(answer, arguments)


def _show(answer: Answer, arguments: Namespace) -> None:
    if arguments.json:
        print(json.dumps(answer.to_dict()))
        return
    # `similar` has neither --paths nor --offset.
    titles = answer.titles.get if getattr(arguments, "paths", False) else None
    first_rank = getattr(arguments, "offset", 0) + 1
    print(answer_text(answer, titles, first_rank))


def similar(arguments: Namespace) -> None:
    model = open_model(arguments)
    answer = model.similar(arguments.item, arguments.k, where=arguments.where, cap=arguments.cap)
    _show(answer, arguments)


def users_for(arguments: Namespace) -> None:
    answers = open_model(arguments).users_for(arguments.item, arguments.k)
    if arguments.json:
        print("\n".join(json.dumps(answer.to_dict()) for answer in answers))
    else:
        print(audience_text(answers))


def match(arguments: Namespace) -> None:
    model = open_model(arguments)
    found = model.match(
        arguments.start,
        arguments.pattern,
        end=arguments.end,
        as_of=arguments.as_of,
        limit=arguments.limit,
        offset=arguments.offset,
        order=arguments.order,
    )
    if arguments.json:
        print(json.dumps(found.to_dict()))
    else:
        print(matches_text(found, model.graph.nodes.title_of, arguments.offset))


def post(arguments: Namespace) -> None:
    from connectionmind.graphs.changes import read_changes

    changes = read_changes(arguments.changes)
    posted = open_model(arguments).post(*changes, skip_removed=arguments.skip_removed)
    duplicates = len(changes) - posted - len(posted.skipped)
    print(f"Stored {posted:,} changes; {duplicates:,} were there already.")
    if posted.skipped:
        numbers = ", ".join(str(place + 1) for place in posted.skipped)
        print(f"Skipped, for naming a deleted user or a withdrawn item: change number {numbers}.")


def clicks(arguments: Namespace) -> None:
    found = open_model(arguments).click_through()
    print(json.dumps(found.to_dict()) if arguments.json else clicks_text(found))


def report(arguments: Namespace) -> None:
    from connectionmind.evaluation.training_report import write_training_report

    if arguments.out.suffix != ".html":
        raise OptionError(f"{arguments.out}: the name must end in .html")
    write_training_report(open_model(arguments), arguments.out)
    print(f"Wrote {arguments.out}")


def refresh(arguments: Namespace) -> None:
    count = open_model(arguments).refresh()
    if count:
        print(f"Folded {count:,} changes into {arguments.model}.")
    else:
        print(f"{arguments.model} is up to date.")


def explain(arguments: Namespace) -> None:
    model = open_model(arguments)
    explanation = model.explain(
        arguments.user,
        arguments.item,
        since=arguments.since,
        allow_unknown=arguments.allow_unknown,
        **_job(arguments).options,
    )
    if arguments.end_user:
        explanation = explanation.for_end_user()
    if arguments.out:
        from connectionmind.serving.exports import write_explanation

        write_explanation(explanation, arguments.out)
        log.info("Wrote %s", arguments.out)
    elif arguments.json:
        print(json.dumps(explanation.to_dict()))
    else:
        print(explanation_text(explanation, model.graph.nodes.title_of))


def plan(arguments: Namespace) -> None:
    if arguments.context:
        _plan_calls(arguments)
    else:
        _plan_day(arguments)


def _plan_calls(arguments: Namespace) -> None:
    from connectionmind.tasks.plans.files import read_context

    if arguments.at or arguments.near:
        raise OptionError(
            "--at and --near go with --user; a context file holds its own time and place"
        )
    context = read_context(arguments.context)
    planned = open_planner(arguments).plan(context)
    print(json.dumps(planned._asdict()) if arguments.json else calls_text(planned.calls))


def _plan_day(arguments: Namespace) -> None:
    model = open_model(arguments)
    itinerary = model.plan(arguments.user, arguments.at, arguments.near)
    if arguments.end_user:
        itinerary = itinerary.for_end_user()
    if arguments.json:
        print(json.dumps(itinerary.to_dict()))
    else:
        print(itinerary_text(itinerary, model.graph.nodes.title_of))


def train_planner(arguments: Namespace) -> None:
    from connectionmind.support.folders import PLANNER, check_destination
    from connectionmind.tasks.plans.files import read_examples
    from connectionmind.tasks.plans.library import ToolLibrary

    check_destination(arguments.out, PLANNER)
    examples = read_examples(arguments.examples)
    library = ToolLibrary.read(arguments.tools)
    settings = settings_of(arguments)

    # A mistake in the arguments is reported before this slow import.
    from connectionmind.tasks.plans.planner import Planner

    planner = Planner.train(examples, library, settings=settings.plans, seed=arguments.seed)
    planner.save(arguments.out)
    for line in training_summary.limits({"plans": planner.report}):
        print(line)
    print(f"Saved to {arguments.out}")


def evaluate(arguments: Namespace) -> None:
    from connectionmind.evaluation import scoring

    scores = scoring.evaluate(
        open_model(arguments),
        arguments.test,
        route=arguments.route,
        k=arguments.k,
        repeats=arguments.repeats,
        budget=arguments.budget,
        diversity=arguments.diversity,
        new_share=arguments.new_share,
        options=read_options(arguments),
        per_user=arguments.per_user,
    )
    print(json.dumps(scores, indent=2))


def explore(arguments: Namespace) -> None:
    from connectionmind.cli.explorer import TerminalExplorer

    TerminalExplorer(open_model(arguments)).run()


def serve(arguments: Namespace) -> None:
    require_extra("fastapi", "serve")
    require_extra("uvicorn", "serve")
    from connectionmind.serving.access import Tokens
    from connectionmind.serving.server import listen, run_server, run_workers
    from connectionmind.support.folders import MODEL, PLANNER, read_manifest

    tokens = Tokens.from_environment()
    with listen(arguments.host, arguments.port, tokens) as listener:
        is_planner = read_manifest(arguments.model, MODEL, PLANNER)["format"] == PLANNER
        open_served = partial(open_planner if is_planner else open_model, arguments)
        refresh_seconds = 60 * max(arguments.refresh_minutes, 0)
        if arguments.workers > 1:
            run_workers(arguments.workers, open_served, listener, tokens, refresh_seconds)
        else:
            run_server(open_served, listener, tokens, refresh_seconds)


def mcp(arguments: Namespace) -> None:
    require_extra("mcp", "mcp")
    from connectionmind.serving.access import Tokens
    from connectionmind.serving.assistant.server import run_over_http, run_over_stdio
    from connectionmind.serving.server import listen

    is_operator = arguments.view == "operator"
    if arguments.port is None:
        run_over_stdio(open_model(arguments), is_operator)
        return
    tokens = Tokens.from_environment()
    with listen(arguments.host, arguments.port, tokens) as listener:
        run_over_http(open_model(arguments), is_operator, listener, tokens)


def bench(arguments: Namespace) -> None:
    if (arguments.tools or arguments.judge) and arguments.task != "plans":
        raise OptionError("--tools and --judge go with --task plans")
    given = {
        "--seeds": arguments.seeds != 1,
        "--policy": arguments.policy != "graph",
        "--skip": arguments.skip,
        "--backend": arguments.backend,
        "--rectools": arguments.rectools,
        "--baseline": arguments.baseline,
    }
    for option, is_given in given.items():
        if is_given and arguments.task:
            raise OptionError(f"{option} does not go with --task")
    if arguments.task:
        bench_stage(arguments)
    else:
        bench_recommendations(arguments)
