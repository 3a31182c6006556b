"""`connectionmind bench`: plain recommendations against their peers, or one optional stage."""

from __future__ import annotations

import runpy
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from connectionmind.cli.opening import settings_of
from connectionmind.cli.reading import open_dataset, read_options
from connectionmind.errors import OptionError, require_extra

if TYPE_CHECKING:
    from connectionmind.evaluation.baselines import Baseline


def bench_recommendations(arguments: Namespace) -> None:
    require_extra("matplotlib", "bench")
    from connectionmind.datasets import Split, split_dataset
    from connectionmind.evaluation.benchmarks.runner import run_benchmark
    from connectionmind.evaluation.scoring import read_test

    if bool(arguments.backend) != bool(arguments.backend_model):
        raise OptionError("a chat model takes both --backend URL and --backend-model NAME")
    own_baselines = dict(_own_baseline(named) for named in arguments.baseline)
    dataset = open_dataset(arguments)
    if arguments.test:
        test = read_test(arguments.test, dataset, read_options(arguments))
        split = Split(dataset, test.liked_pairs())
    else:
        split = split_dataset(dataset)
    chat = (arguments.backend, arguments.backend_model) if arguments.backend else None
    run_benchmark(
        split,
        arguments.out,
        arguments.settings,
        arguments.seeds,
        arguments.skip,
        baselines=own_baselines,
        rectools=arguments.rectools,
        chat=chat,
        policy=arguments.policy,
    )
    print(f"Wrote {arguments.out / 'report.html'} and {arguments.out / 'results.json'}")


def _own_baseline(named: str) -> tuple[str, Baseline]:
    file, _, name = named.rpartition(":")
    defined = runpy.run_path(file) if Path(file).is_file() else {}
    baseline = defined.get(name)
    if not callable(baseline):
        raise OptionError(
            f"--baseline {named}: expected a Python file and a function in it, "
            "as mine.py:my_baseline"
        )
    return name, baseline


def bench_stage(arguments: Namespace) -> None:
    from connectionmind.datasets.databases import is_database
    from connectionmind.evaluation.benchmarks import plans, queries, viewing
    from connectionmind.evaluation.benchmarks.stage import StageBenchmark, write_results
    from connectionmind.policies.llm.chat import Chat

    settings = settings_of(arguments)
    judge = Chat(*arguments.judge) if arguments.judge else None
    if arguments.tools:
        if is_database(arguments.data):
            raise OptionError("with --tools, DATA is a file of examples and no database")
        results = plans.on_examples(Path(arguments.data), arguments.tools, settings.plans, judge)
    elif not arguments.test:
        raise OptionError(f"--task {arguments.task} needs --test FILE")
    else:
        dataset = open_dataset(arguments)
        options = read_options(arguments)
        benchmark = StageBenchmark(dataset, arguments.test, options, arguments.out, settings)
        if arguments.task == "viewing":
            results = viewing.run(benchmark)
        elif arguments.task == "query":
            results = queries.run(benchmark)
        else:
            results = plans.on_check_ins(benchmark, judge)
    print(write_results(results, arguments.out / f"{arguments.task}.json"))
