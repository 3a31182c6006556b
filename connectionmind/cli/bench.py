"""`connectionmind bench`: plain recommendations against their peers, or one optional stage."""

import runpy
from argparse import Namespace
from pathlib import Path
from typing import Any

from connectionmind.cli.opening import settings_of
from connectionmind.cli.reading import open_dataset, read_options
from connectionmind.errors import OptionError, require_extra


def bench_recommendations(arguments: Namespace) -> None:
    require_extra("matplotlib", "bench")
    from connectionmind.datasets import Split, split_dataset
    from connectionmind.evaluation.benchmarks.runner import run_benchmark
    from connectionmind.evaluation.scoring import read_test

    if bool(arguments.backend) != bool(arguments.backend_model):
        raise OptionError("a chat model takes both --backend URL and --backend-model NAME")
    own, dataset = dict(map(_own_baseline, arguments.baseline)), open_dataset(arguments)
    if arguments.test:
        parts = Split(
            dataset, read_test(arguments.test, dataset, read_options(arguments)).liked_pairs()
        )
    else:
        parts = split_dataset(dataset)
    chat = (arguments.backend, arguments.backend_model) if arguments.backend else None
    how = {
        "baselines": own,
        "rectools": arguments.rectools,
        "chat": chat,
        "policy": arguments.policy,
    }
    run_benchmark(parts, arguments.out, arguments.settings, arguments.seeds, arguments.skip, **how)
    print(f"Wrote {arguments.out / 'report.html'} and {arguments.out / 'results.json'}")


def _own_baseline(named: str) -> tuple[str, Any]:
    file, _, name = named.rpartition(":")
    if not callable(baseline := runpy.run_path(file).get(name) if Path(file).is_file() else None):
        raise OptionError(
            f"--baseline {named}: expected a Python file and a function in it, as mine.py:my_baseline"
        )
    return name, baseline


def bench_stage(arguments: Namespace) -> None:
    from connectionmind.datasets.databases import is_database
    from connectionmind.evaluation.benchmarks import plans, queries, viewing
    from connectionmind.evaluation.benchmarks.stage import StageBenchmark, write_results
    from connectionmind.policies.llm.chat import Chat

    settings, judge = settings_of(arguments), arguments.judge and Chat(*arguments.judge)
    if arguments.tools:
        if is_database(arguments.data):
            raise OptionError("with --tools, DATA is a file of examples and no database")
        results = plans.on_examples(Path(arguments.data), arguments.tools, settings.plans, judge)
    elif not arguments.test:
        raise OptionError(f"--task {arguments.task} needs --test FILE")
    else:
        benchmark = StageBenchmark(
            open_dataset(arguments),
            arguments.test,
            read_options(arguments),
            arguments.out,
            settings,
        )
        tasks = {
            "viewing": viewing.run,
            "query": queries.run,
            "plans": lambda given: plans.on_check_ins(given, judge),
        }
        results = tasks[arguments.task](benchmark)
    print(write_results(results, arguments.out / f"{arguments.task}.json"))
