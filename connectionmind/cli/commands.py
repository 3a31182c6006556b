"""One function for each command. Each imports what it needs, so that none waits for another's libraries."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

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

    train_folder, test_file = arguments.out / "train", arguments.out / "test.csv"
    if taken := [path for path in (train_folder, test_file) if path.exists()]:
        raise DataError(f"{taken[0]}: already exists; choose another --out, or remove it")
    how = {
        name: getattr(arguments, name)
        for name in ("test_share", "seed", "protocol", "cutoff", "core")
    }
    parts = split_dataset(open_dataset(arguments), **how)
    if parts.test.is_empty():
        cause = (
            f"from {arguments.cutoff} on" if arguments.cutoff else "the data is too small to split:"
        )
        raise DataError(f"{cause} no user has a new item to hold out")
    parts.train.write_csv(train_folder)
    write_csv(parts.test, test_file)
    print(
        f"{train_folder}: {parts.train.summary()}\n{test_file}: {parts.test.height:,} new pairs of user and item"
    )
    if (unscorable := parts.test.join(parts.train.interactions, on="user", how="anti")).height:
        print(
            f"{unscorable['user'].n_unique():,} of its {parts.test['user'].n_unique():,} users, with "
            f"{unscorable.height:,} pairs, have no history in train/, and evaluate will leave them out"
        )


def train(arguments: Namespace) -> None:
    from connectionmind.support.folders import WORK, check_destination, read_manifest, remove

    check_destination(arguments.out)
    if arguments.journal_of:
        read_manifest(arguments.journal_of)
    dataset = open_dataset(arguments)

    from connectionmind.recommender import Recommender
    from connectionmind.storage.versions import check_not_smaller

    if (
        not arguments.allow_smaller
    ):  # saving checks too, but only after the minutes that training takes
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
        journal_of=arguments.journal_of or arguments.out,
        work=work,
    )
    if is_main_process():
        model.save(arguments.out, allow_smaller=arguments.allow_smaller)
        remove(arguments.out / WORK)
        print(f"{report_text(model.report)}\nSaved to {arguments.out}")


def rollback(arguments: Namespace) -> None:
    from connectionmind.storage import versions

    manifest = versions.rollback(arguments.model)
    trained = (
        f" that was trained at {manifest['trained']}"
        if "trained" in manifest
        else " of an earlier release"
    )
    print(f"{arguments.model} is again the model{trained}. Another rollback undoes this one.")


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
            f"Upgraded {arguments.model}. Its earlier parts stay until you delete them and manifest.format-*.json."
        )
    else:
        print(f"{arguments.model} is up to date.")


def recommend(arguments: Namespace) -> None:
    from connectionmind.serving.batch.job import (
        USERS_PER_CHUNK,
        check_output,
        in_this_process,
        write_answers,
    )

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
    users = model.users() if arguments.all else [arguments.user]
    if not arguments.all and not arguments.allow_unknown:
        model.graph.nodes.number(f"user:{arguments.user}")
    if not arguments.all and not arguments.out:
        answer = model.recommend(arguments.user, allow_unknown=True, **job.options)
        _show(answer.for_end_user() if job.end_user else answer, arguments)
        return
    if arguments.out:
        from connectionmind.serving.batch.on_cores import CoreScorer, usual_workers
        from connectionmind.serving.batch.on_ray import RayScorer

        ray = arguments.ray and RayScorer(
            arguments.ray, arguments.student_actors, arguments.policy_actors
        )
        workers = arguments.workers or usual_workers(len(users), job)
        scorer = ray or (CoreScorer(workers) if workers > 1 else in_this_process)
        log.info(
            "Wrote the answers for %s users to %s",
            f"{write_answers(model, users, job, arguments.out, scorer):,}",
            arguments.out,
        )
        return
    for start in track(
        range(0, len(users), USERS_PER_CHUNK), "chunks of users", len(users) // USERS_PER_CHUNK + 1
    ):
        for answer in job.answers(model, users[start : start + USERS_PER_CHUNK]):
            _show(answer, arguments)


def similar(arguments: Namespace) -> None:
    _show(
        open_model(arguments).similar(
            arguments.item, arguments.k, where=arguments.where, cap=arguments.cap
        ),
        arguments,
    )


def users_for(arguments: Namespace) -> None:
    answers = open_model(arguments).users_for(arguments.item, arguments.k)
    print(
        "\n".join(json.dumps(answer.to_dict()) for answer in answers)
        if arguments.json
        else audience_text(answers)
    )


def match(arguments: Namespace) -> None:
    model = open_model(arguments)
    how = {name: getattr(arguments, name) for name in ("end", "as_of", "limit", "offset", "order")}
    found = model.match(arguments.start, arguments.pattern, **how)
    titles = model.graph.nodes.title_of
    print(
        json.dumps(found.to_dict())
        if arguments.json
        else matches_text(found, titles, arguments.offset)
    )


def post(arguments: Namespace) -> None:
    from connectionmind.graphs.changes import read_changes

    changes = read_changes(arguments.changes)
    posted = open_model(arguments).post(*changes, skip_removed=arguments.skip_removed)
    print(
        f"Stored {posted:,} changes; {len(changes) - posted - len(posted.skipped):,} were there already."
    )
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
    print(
        f"Folded {count:,} changes into {arguments.model}."
        if count
        else f"{arguments.model} is up to date."
    )


def _job(arguments: Namespace) -> Job:
    from connectionmind.serving.batch.job import Job

    return Job(**{field.name: getattr(arguments, field.name) for field in fields(Job)})


def _show(answer: Any, arguments: Namespace) -> None:
    titles = answer.titles.get if getattr(arguments, "paths", False) else None
    first_rank = getattr(arguments, "offset", 0) + 1
    print(
        json.dumps(answer.to_dict()) if arguments.json else answer_text(answer, titles, first_rank)
    )


def explain(arguments: Namespace) -> None:
    model = open_model(arguments)
    how = _job(arguments).options | {
        "since": arguments.since,
        "allow_unknown": arguments.allow_unknown,
    }
    explanation = model.explain(arguments.user, arguments.item, **how)
    explanation = explanation.for_end_user() if arguments.end_user else explanation
    if arguments.out:
        from connectionmind.serving.exports import write_explanation

        write_explanation(explanation, arguments.out)
        log.info("Wrote %s", arguments.out)
    else:
        print(
            json.dumps(explanation.to_dict())
            if arguments.json
            else explanation_text(explanation, model.graph.nodes.title_of)
        )


def plan(arguments: Namespace) -> None:
    if arguments.context:
        from connectionmind.tasks.plans.files import read_context

        if arguments.at or arguments.near:
            raise OptionError(
                "--at and --near go with --user; a context file holds its own time and place"
            )
        context = read_context(arguments.context)
        planned = open_planner(arguments).plan(context)
        print(json.dumps(planned._asdict()) if arguments.json else calls_text(planned.calls))
        return
    model = open_model(arguments)
    itinerary = model.plan(arguments.user, arguments.at, arguments.near)
    itinerary = itinerary.for_end_user() if arguments.end_user else itinerary
    print(
        json.dumps(itinerary.to_dict())
        if arguments.json
        else itinerary_text(itinerary, model.graph.nodes.title_of)
    )


def train_planner(arguments: Namespace) -> None:
    from connectionmind.support.folders import PLANNER, check_destination
    from connectionmind.tasks.plans.files import read_examples
    from connectionmind.tasks.plans.library import ToolLibrary

    check_destination(arguments.out, PLANNER)
    examples, library, settings = (
        read_examples(arguments.examples),
        ToolLibrary.read(arguments.tools),
        settings_of(arguments),
    )

    from connectionmind.tasks.plans.planner import Planner

    planner = Planner.train(examples, library, settings=settings.plans, seed=arguments.seed)
    planner.save(arguments.out)
    print(
        *training_summary.limits({"plans": planner.report}), f"Saved to {arguments.out}", sep="\n"
    )


def evaluate(arguments: Namespace) -> None:
    from connectionmind.evaluation import scoring

    how = {
        name: getattr(arguments, name)
        for name in ("route", "k", "repeats", "budget", "diversity", "new_share", "per_user")
    }
    scores = scoring.evaluate(
        open_model(arguments), arguments.test, options=read_options(arguments), **how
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
        run = partial(run_workers, arguments.workers) if arguments.workers > 1 else run_server
        opening = partial(open_planner if is_planner else open_model, arguments)
        run(opening, listener, tokens, 60 * max(arguments.refresh_minutes, 0))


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
    (bench_stage if arguments.task else bench_recommendations)(arguments)
