"""Commands and their options. Imports nothing heavy, so that `--help` is instant."""

import argparse
from importlib.metadata import version
from pathlib import Path

from connectionmind.cli.reading import add_data, add_reading


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="connectionmind", description="Recommendations that show their reasons."
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {version('connectionmind')}"
    )
    subcommands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return subcommands.add_parser(name, help=purpose, description=purpose)

    demo = command("demo", "run every stage on a small generated data set")
    demo.add_argument(
        "--out", type=Path, metavar="MODEL", help="keep the demo's model in this folder"
    )
    _add_stages(demo, "viewing", "query")

    add_data(command("check", "show how the data is understood; trains nothing"))

    split = command("split", "hold out a test set: writes train/ and test.csv")
    add_data(split)
    split.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    split.add_argument(
        "--protocol",
        choices=["cutoff", "leave-one-out", "per-user", "random"],
        help="default: cutoff with dates, per-user (in time order) with positions, and otherwise random",
    )
    split.add_argument("--test-share", type=float, metavar="SHARE", help="default: 0.2")
    split.add_argument("--cutoff", metavar="TIME", help="hold out everything from this time on")
    split.add_argument(
        "--core", type=positive, metavar="K", help="first keep only users and items with K likings"
    )
    split.add_argument("--seed", type=natural, default=0, metavar="N")

    train = command("train", "build the graph, and train the policy and the student")
    add_data(train)
    train.add_argument("--out", type=Path, required=True, metavar="MODEL")
    train.add_argument(
        "--policy",
        default="graph",
        help="graph (default), or a causal language model's id or folder",
    )
    _add_stages(train, "viewing", "query", "plans")
    train.add_argument(
        "--drop",
        action="append",
        default=[],
        choices=["viewing", "query", "plans"],
        help="go without a stage that MODEL has",
    )
    train.add_argument(
        "--predict",
        choices=["later", "next", "rest", "any"],
        help="all after a date, each user's next item, the rest of their history, or any part of it "
        "(default: what the split asks, if `split` made DATA)",
    )
    train.add_argument(
        "--budget", type=positive, metavar="N", help="lists that a walk may read (default: 64)"
    )
    train.add_argument(
        "--depth",
        type=positive,
        metavar="N",
        help="rounds of a walk, up to 3 (default: 2 if that pays, or 1)",
    )
    train.add_argument(
        "--settings", metavar="FILE", help="a TOML file, or a preset: small-llm, 3b or 8b"
    )
    train.add_argument("--seed", type=natural, default=0, metavar="N")
    train.add_argument(
        "--minutes", type=float, metavar="N", help="shorten the stages to fit this time"
    )
    train.add_argument(
        "--journal-of",
        type=Path,
        metavar="MODEL",
        help="take in what was posted to this model (default: to --out)",
    )

    train.add_argument(
        "--allow-smaller",
        action="store_true",
        help="replace a MODEL that has far more interactions or users",
    )

    rollback = command(
        "rollback", "go back to the model that the last training replaced; posts and deletions stay"
    )
    rollback.add_argument("model", type=Path, metavar="MODEL")

    backup = command("backup", "copy a model's folder, which may be in use")
    backup.add_argument("model", type=Path, metavar="MODEL")
    backup.add_argument("--out", type=Path, required=True, metavar="FOLDER")

    erase = command(
        "erase", "delete a user, take them out of every file of the model, and print a receipt"
    )
    erase.add_argument("model", type=Path, metavar="MODEL")
    erase.add_argument("--user", required=True)
    erase.add_argument("--json", action="store_true")

    upgrade = command("upgrade", "bring a model folder of an earlier format up to date")
    upgrade.add_argument("model", type=Path, metavar="MODEL")

    recommend = command("recommend", "rank items for one user or for all")
    _add_model(recommend)
    who = recommend.add_mutually_exclusive_group(required=True)
    who.add_argument("--user")
    who.add_argument(
        "--history",
        nargs="+",
        metavar="ITEM",
        help="someone known only by these items, oldest first",
    )
    who.add_argument("--all", action="store_true", help="every user")
    recommend.add_argument(
        "-k", type=positive, default=10, metavar="N", help="items for each user (default: 10)"
    )
    _add_route(recommend, repeats=True)
    recommend.add_argument(
        "--json", action="store_true", help="print one line of JSON for each user"
    )
    recommend.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write .jsonl, .csv, .parquet or .trec; resumes if interrupted",
    )
    recommend.add_argument(
        "--end-user", action="store_true", help="remove strangers from the paths"
    )
    recommend.add_argument(
        "--workers",
        type=positive,
        metavar="N",
        help="processes, with --out (default: up to 8 for --route student, else 1)",
    )
    recommend.add_argument(
        "--allow-unknown", action="store_true", help="give an unknown --user the trending items"
    )
    recommend.add_argument("--paths", action="store_true", help="draw each item's paths")
    _add_filters(recommend)
    _add_arrangement(recommend)
    _add_context(recommend)
    ray = recommend.add_argument_group("on Ray, with --out")
    ray.add_argument(
        "--ray",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="a cluster's address, or start a local one",
    )
    ray.add_argument("--student-actors", type=positive, default=1, metavar="N", help="default: 1")
    ray.add_argument("--policy-actors", type=positive, default=1, metavar="N", help="default: 1")

    for name, purpose in (
        ("similar", "the items most like one"),
        ("users-for", "the users likeliest to choose an item"),
    ):
        about_item = command(name, purpose)
        _add_model(about_item)
        about_item.add_argument("--item", required=True)
        about_item.add_argument("-k", type=positive, default=10, metavar="N", help="default: 10")
        about_item.add_argument("--json", action="store_true")
        if name == "similar":
            _add_filters(about_item)

    match = command("match", "count and rank the nodes that a pattern of relations leads to")
    _add_model(match)
    match.add_argument("start", metavar="NODE", help="as user:8, or 'user:*' for every user")
    match.add_argument(
        "pattern",
        metavar="PATTERN",
        help="as 'friend > interacted and tag:rock > tagged and not interacted'",
    )
    match.add_argument(
        "--end", metavar="NODE", help="where the paths must end; the nodes before it are listed"
    )
    match.add_argument("--as-of", metavar="TIME", help="in the graph as it stood before this time")
    match.add_argument("--limit", type=positive, default=20, metavar="N", help="default: 20")
    match.add_argument("--offset", type=natural, default=0, metavar="N", help="skip the first N")
    match.add_argument(
        "--order",
        choices=["count", "weight"],
        default="count",
        help="by paths, or by their last hops' weight",
    )
    match.add_argument("--json", action="store_true")

    post = command("post", "store changes: interactions, users, items, availability and deletions")
    post.add_argument("model", type=Path, metavar="MODEL")
    post.add_argument("changes", type=Path, metavar="FILE", help='JSON Lines, each with a "type"')
    post.add_argument(
        "--skip-removed",
        action="store_true",
        help="leave out what names a deleted user or a withdrawn item",
    )

    clicks = command(
        "clicks", "click-through by route and model, and of the policy against its control"
    )
    clicks.add_argument("model", type=Path, metavar="MODEL")
    clicks.add_argument("--json", action="store_true")

    report = command("report", "write one page on a model's data, training and answers")
    report.add_argument("model", type=Path, metavar="MODEL")
    report.add_argument(
        "--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html"
    )

    refresh = command("refresh", "fold what was posted into the graph, without training")
    refresh.add_argument("model", type=Path, metavar="MODEL")

    explain = command("explain", "say why an item is, or is not, recommended to a user")
    _add_model(explain)
    explain.add_argument("--user", required=True)
    explain.add_argument("--item", required=True)
    explain.add_argument(
        "-k", type=positive, default=10, metavar="N", help="the length of the list (default: 10)"
    )
    explain.add_argument(
        "--since",
        metavar="TIME",
        help="say why it rose or fell since a time, or since the `previous` model",
    )
    explain.add_argument(
        "--allow-unknown", action="store_true", help="an unknown --user has the trending items"
    )
    _add_route(explain, repeats=True)
    _add_filters(explain)
    _add_arrangement(explain)
    _add_context(explain)
    explain.add_argument("--json", action="store_true")
    explain.add_argument("--end-user", action="store_true", help="remove strangers from the paths")
    explain.add_argument(
        "--out", type=Path, metavar="FILE", help="write a self-contained .html or .graphml file"
    )

    plan = command("plan", "plan the rest of a user's day, or the tool calls for a context")
    plan.add_argument(
        "model", type=Path, metavar="MODEL", help="trained --with plans, or by train-planner"
    )
    subject = plan.add_mutually_exclusive_group(required=True)
    subject.add_argument("--user")
    subject.add_argument(
        "--context",
        type=Path,
        metavar="FILE",
        help="a JSON object, for a planner of your own tools",
    )
    plan.add_argument("--at", metavar="TIME", help="on the log's clock (default: now)")
    plan.add_argument(
        "--near", metavar="ITEM", help="the venue to start from (default: the user's last)"
    )
    plan.add_argument("--json", action="store_true")
    plan.add_argument("--end-user", action="store_true", help="remove strangers from the paths")
    _add_plan_backend(plan)

    planner = command("train-planner", "train a planner for a tool library of your own")
    planner.add_argument(
        "examples",
        type=Path,
        metavar="EXAMPLES",
        help="JSON Lines, or a CSV file in GSISR's layout",
    )
    planner.add_argument(
        "--tools", required=True, metavar="FILE", help="a tool library in JSON, or gsisr"
    )
    planner.add_argument("--out", type=Path, required=True, metavar="PLANNER")
    planner.add_argument("--settings", metavar="FILE", help="a TOML file with a [plans] table")
    planner.add_argument("--seed", type=natural, default=0, metavar="N")

    evaluate = command("evaluate", "score a model against held-out interactions")
    _add_model(evaluate)
    evaluate.add_argument("--test", type=Path, required=True, metavar="FILE")
    evaluate.add_argument(
        "-k", type=positive, nargs="+", default=[5, 10, 20, 50], metavar="N", help="the cutoffs"
    )
    evaluate.add_argument(
        "--per-user", type=Path, metavar="FILE", help="write each user's scores to this .csv file"
    )
    _add_route(evaluate, repeats=True)
    _add_variety(evaluate)
    add_reading(evaluate)

    _add_model(command("explore", "ask about a model in the terminal"))

    serve = command("serve", "run the HTTP service and the explorer page")
    serve.epilog = (
        "CONNECTIONMIND_TOKEN sets the operator's token, and CONNECTIONMIND_END_USER_TOKEN a second one that can only"
        " ask for end users' answers."
    )
    _add_model(serve, deadline=2)
    _add_plan_backend(serve)
    serve.add_argument("--port", type=natural, default=8000, metavar="N")
    serve.add_argument(
        "--workers", type=positive, default=1, metavar="N", help="processes (default: 1)"
    )
    serve.add_argument(
        "--refresh-minutes",
        type=float,
        default=60,
        metavar="N",
        help="between refreshes (default: 60; 0 for never)",
    )
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="any address but loopback needs CONNECTIONMIND_TOKEN set",
    )

    mcp = command("mcp", "serve the graph to an assistant, as read-only MCP tools")
    _add_model(mcp)
    mcp.add_argument(
        "--view",
        choices=["end_user", "operator"],
        default="end_user",
        help="operator shows strangers",
    )
    mcp.add_argument(
        "--port", type=natural, metavar="N", help="serve over HTTP at /mcp, and not over stdio"
    )
    mcp.add_argument(
        "--host",
        default="127.0.0.1",
        help="any address but loopback needs CONNECTIONMIND_TOKEN set",
    )

    bench = command("bench", "compare with tuned peers, and measure what each part is worth")
    add_data(bench)
    bench.add_argument(
        "--out", type=Path, required=True, metavar="FOLDER", help="for the report; a rerun resumes"
    )
    bench.add_argument(
        "--test", type=Path, metavar="FILE", help="held-out interactions (default: split DATA)"
    )
    bench.add_argument(
        "--seeds", type=positive, default=1, metavar="N", help="train this many models (default: 1)"
    )
    bench.add_argument("--settings", metavar="FILE", help="training settings, as for train")
    bench.add_argument(
        "--skip",
        action="append",
        default=[],
        choices=["ablations", "hybrid", "explanations"],
        help="leave a part out",
    )
    bench.add_argument("--policy", default="graph", help="as for train")
    bench.add_argument(
        "--backend",
        metavar="URL",
        help="a chat endpoint, whose --backend-model is to be the policy",
    )
    bench.add_argument("--backend-model", metavar="NAME")
    bench.add_argument(
        "--rectools", type=Path, metavar="PYTHON", help="a Python with RecTools, for SASRec"
    )
    bench.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="a function of yours; may be repeated",
    )
    stages = bench.add_argument_group("an optional stage instead")
    stages.add_argument(
        "--task", choices=["viewing", "query", "plans"], help="with its own kind of --test file"
    )
    stages.add_argument(
        "--tools", metavar="FILE", help="for plans: DATA holds examples for this tool library"
    )
    stages.add_argument(
        "--judge", nargs=2, metavar=("URL", "MODEL"), help="for plans: an OpenAI-compatible judge"
    )
    return parser


def _add_stages(parser: argparse.ArgumentParser, *stages: str) -> None:
    parser.add_argument(
        "--with",
        dest="stages",
        action="append",
        default=[],
        choices=stages,
        help="train this stage too; may be repeated",
    )


def _add_filters(parser: argparse.ArgumentParser) -> None:
    filters = parser.add_argument_group("filters; each may be repeated")
    filters.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="as brand=A|B or price=5..20",
    )
    filters.add_argument(
        "--cap",
        action="append",
        default=[],
        metavar="NAME=N",
        help="at most N items with one value",
    )


def _add_arrangement(parser: argparse.ArgumentParser) -> None:
    arrangement = _add_variety(parser)
    arrangement.add_argument(
        "--pin", action="append", default=[], metavar="ITEM", help="first; may be repeated"
    )
    arrangement.add_argument(
        "--boost", action="append", default=[], metavar="ITEM=FACTOR", help="may be repeated"
    )
    arrangement.add_argument(
        "--offset", type=natural, default=0, metavar="N", help="skip the first N items"
    )


def _add_variety(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    arrangement = parser.add_argument_group("arranging the list")
    arrangement.add_argument(
        "--diversity",
        type=float,
        default=0,
        metavar="0..1",
        help="move items down that are like one above",
    )
    arrangement.add_argument(
        "--new-share",
        type=float,
        default=0,
        metavar="0..1",
        help="of the places, for items that few have tried",
    )
    return arrangement


def _add_context(parser: argparse.ArgumentParser) -> None:
    context = parser.add_argument_group("in context")
    context.add_argument("--viewing", metavar="ITEM", help="the item on the user's screen")
    context.add_argument(
        "--related", action="store_true", help="new items like it, and not where they go next"
    )
    context.add_argument(
        "--at", metavar="TIME", help="when they are viewing it, as 2024-05-17T18:30"
    )
    context.add_argument("--query", metavar="TEXT", help="what the user typed")


def _add_plan_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plan-backend",
        default="transformers",
        help="transformers (default), vllm, or the URL of `vllm serve`",
    )


def _add_model(parser: argparse.ArgumentParser, deadline: float = 10) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument(
        "--wording", type=Path, metavar="FILE", help="a TOML file of sentences for the reasons"
    )
    policy = parser.add_argument_group("the policy")
    policy.add_argument(
        "--policy-share",
        type=float,
        metavar="SHARE",
        help="of users (default: what validation chose)",
    )
    policy.add_argument(
        "--control-share",
        type=float,
        default=0,
        metavar="SHARE",
        help="of those users, held on the student as a control",
    )
    policy.add_argument(
        "--backend",
        default="transformers",
        help="transformers (default), vllm, or the URL of `vllm serve`",
    )
    policy.add_argument(
        "--backend-model",
        metavar="NAME",
        help="a chat model at the URL --backend, to be the policy",
    )
    parser.set_defaults(usual_deadline=deadline)
    policy.add_argument(
        "--deadline",
        type=float,
        metavar="SECONDS",
        help=f"for each user, after which the student answers (default: {deadline}; 60 for a chat model)",
    )


def _add_route(parser: argparse.ArgumentParser, repeats: bool = False) -> None:
    parser.add_argument("--route", choices=["auto", "policy", "student"], default="auto")
    parser.add_argument(
        "--budget",
        type=positive,
        metavar="N",
        help="lists that a walk may read (default: as trained)",
    )
    if repeats:
        parser.add_argument(
            "--repeats", action="store_true", help="allow items that the user already likes"
        )


def natural(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to {2**31 - 1}")
    return int(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return natural(text)
