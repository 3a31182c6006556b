"""Commands and their options. Imports nothing heavy, so that `--help` is instant."""

from argparse import ArgumentParser
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from connectionmind.cli import shared_options as shared
from connectionmind.cli.reading import add_data, add_reading
from connectionmind.cli.shared_options import natural, positive

OPTIONAL_STAGES = ("viewing", "query", "plans")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="connectionmind", description="Recommendations that show their reasons."
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {version('connectionmind')}"
    )
    subcommands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, add_options: Callable[[ArgumentParser], None], purpose: str) -> None:
        add_options(subcommands.add_parser(name, help=purpose, description=purpose))

    command("demo", _demo, "train, query and score a model on a small generated data set")
    command("check", add_data, "show how your data is understood, without training on it")
    command("split", _split, "split your data into a training set and a held-out test set")
    command("train", _train, "build the graph, and train the policy and the student")
    command(
        "rollback",
        shared.add_folder,
        "go back to the model that the last training replaced; posts and deletions stay",
    )
    command("backup", _backup, "copy a model's folder, even while it is in use")
    command(
        "erase",
        _erase,
        "delete a user, take them out of every file of the model, and print a receipt",
    )
    command(
        "upgrade",
        shared.add_folder,
        "bring a model of format 1 or 2 up to date, by training it again from its own tables",
    )
    command("recommend", _recommend, "rank items for one user or for all, with their reasons")
    command("similar", _similar, "list the items that are most like one item")
    command("users-for", _users_for, "list the users who are likeliest to choose an item next")
    command("match", _match, "count and rank the nodes that a pattern of relations leads to")
    command(
        "post",
        _post,
        "store changes: interactions, friendships, users, items, availability and deletions",
    )
    command(
        "clicks",
        _clicks,
        "show click-through by route and model, and compare the policy with its control",
    )
    command("report", _report, "write one HTML page on a model's data, training and answers")
    command("refresh", shared.add_folder, "fold what was posted into the graph, without training")
    command("explain", _explain, "say why an item is, or is not, recommended to a user")
    command("plan", _plan, "plan the rest of a user's day, or the tool calls for a context")
    command("train-planner", _train_planner, "train a planner for a tool library of your own")
    command("evaluate", _evaluate, "score a model against held-out interactions, and print JSON")
    command("explore", shared.add_model, "ask a model questions at a prompt in the terminal")
    command("serve", _serve, "run the HTTP service and the explorer page")
    command("mcp", _mcp, "serve the graph to an assistant, as read-only MCP tools")
    command("bench", _bench, "compare with tuned baselines, and measure what each part is worth")
    return parser


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="MODEL",
        help="save the demo's model in this folder (default: it is not saved)",
    )
    shared.add_stages(parser, "viewing", "query")


def _split(parser: ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="the folder in which to write train/ and test.csv",
    )
    parser.add_argument(
        "--protocol",
        choices=["cutoff", "leave-one-out", "per-user", "random"],
        help="what to hold out: everything from one time on, each user's last new item, the end "
        "of each user's history, or a random share of each user's items (default: cutoff for a "
        "log with dates, per-user for one with only an order, and otherwise random)",
    )
    parser.add_argument(
        "--test-share",
        type=float,
        metavar="SHARE",
        help="the share to hold out (default: 0.2); not with --cutoff or leave-one-out",
    )
    parser.add_argument("--cutoff", metavar="TIME", help="hold out everything from this time on")
    parser.add_argument(
        "--core",
        type=positive,
        metavar="K",
        help="first drop users and items with fewer than K likings, until none is left to drop",
    )
    shared.add_seed(parser)


def _train(parser: ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="MODEL",
        help="the folder in which to save the model; a model that is there is kept for rollback",
    )
    shared.add_policy_to_train(parser)
    shared.add_stages(parser, *OPTIONAL_STAGES)
    parser.add_argument(
        "--drop",
        action="append",
        default=[],
        choices=OPTIONAL_STAGES,
        help="give up an optional stage of the earlier model, which would otherwise be trained "
        "again; may be repeated",
    )
    parser.add_argument(
        "--predict",
        choices=["later", "next", "rest", "any"],
        help="what to learn to predict: everything after a date, each user's next item, the rest "
        "of their history, or any part of it (default: what the split holds out if `split` made "
        "DATA; otherwise later for a log with dates, next for one with only an order, or any)",
    )
    parser.add_argument(
        "--budget",
        type=positive,
        metavar="N",
        help="how many lists of edges a walk may read (default: 64, or what the settings say)",
    )
    parser.add_argument(
        "--depth",
        type=positive,
        metavar="N",
        help="the rounds of a walk, up to 3 (default: what the settings say; or else 2 if "
        "validation shows that the second round helps, and 1 if not)",
    )
    shared.add_settings(parser)
    shared.add_seed(parser)
    parser.add_argument(
        "--minutes",
        type=float,
        metavar="N",
        help="stop the phases of training early to fit about N minutes; each optional stage gets "
        "as long again (default: no limit)",
    )
    parser.add_argument(
        "--journal-of",
        type=Path,
        metavar="MODEL",
        help="take over the posted changes and the optional stages of this earlier model "
        "(default: the one in --out, if there is one)",
    )
    parser.add_argument(
        "--allow-smaller",
        action="store_true",
        help="replace the model in --out even if DATA has lost over a quarter of its "
        "interactions, or over half of its users",
    )


def _backup(parser: ArgumentParser) -> None:
    shared.add_folder(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="the folder of the copy, which must not exist yet",
    )


def _erase(parser: ArgumentParser) -> None:
    shared.add_folder(parser)
    parser.add_argument("--user", required=True, help="the id of the user to erase, for good")
    shared.add_json(parser, "print the receipt as JSON")


def _recommend(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("--user", help="rank for the user with this id")
    who.add_argument(
        "--history",
        nargs="+",
        metavar="ITEM",
        help="rank for someone who is known only by liking these items, oldest first",
    )
    who.add_argument("--all", action="store_true", help="rank for every user")
    shared.add_k(parser, "how many items to list for each user")
    shared.add_route(parser)
    shared.add_json(parser, "print one line of JSON for each user instead of text")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the answers to a .jsonl, .csv, .parquet or .trec file; the same command "
        "resumes an interrupted run",
    )
    shared.add_end_user(parser)
    parser.add_argument(
        "--workers",
        type=positive,
        metavar="N",
        help="with --out, how many processes answer (default: up to 8 for --route student, and "
        "otherwise 1)",
    )
    parser.add_argument(
        "--allow-unknown",
        action="store_true",
        help="give an unknown --user the trending items instead of an error",
    )
    parser.add_argument(
        "--paths", action="store_true", help="draw each item's paths in the printed text"
    )
    shared.add_filters(parser)
    shared.add_arrangement(parser)
    shared.add_context(parser)

    ray = parser.add_argument_group("on Ray, with --out")
    ray.add_argument(
        "--ray",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="run on the Ray cluster at this address, or without an address start a local one",
    )
    ray.add_argument(
        "--student-actors",
        type=positive,
        default=1,
        metavar="N",
        help="how many actors answer the student's users (default: 1)",
    )
    ray.add_argument(
        "--policy-actors",
        type=positive,
        default=1,
        metavar="N",
        help="how many actors answer the policy's users; they share any GPUs (default: 1)",
    )


def _similar(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("--item", required=True, help="the item's id")
    shared.add_k(parser, "how many items to list")
    shared.add_json(parser)
    shared.add_filters(parser)


def _users_for(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("--item", required=True, help="the item's id")
    shared.add_k(parser, "how many users to list")
    shared.add_json(parser, "print one line of JSON for each user instead of text")


def _match(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "start",
        metavar="NODE",
        help="where the paths start: a node such as user:8, or every node of a type, as in "
        "'user:*'",
    )
    parser.add_argument(
        "pattern",
        metavar="PATTERN",
        help="the relations to follow, as in "
        "'friend > interacted and tag:rock > tagged and not interacted'",
    )
    parser.add_argument(
        "--end",
        metavar="NODE",
        help="keep only the paths that end at this node, and list the nodes just before it",
    )
    parser.add_argument(
        "--as-of",
        metavar="TIME",
        help="search the graph as it stood before this time; needs a log with dates",
    )
    parser.add_argument(
        "--limit",
        type=positive,
        default=20,
        metavar="N",
        help="how many nodes to list (default: 20)",
    )
    parser.add_argument(
        "--offset", type=natural, default=0, metavar="N", help="skip the first N nodes (default: 0)"
    )
    parser.add_argument(
        "--order",
        choices=["count", "weight"],
        default="count",
        help="rank the nodes by the count of their paths (default), or by the summed weight of "
        "those paths' last hops",
    )
    shared.add_json(parser)


def _post(parser: ArgumentParser) -> None:
    shared.add_folder(parser)
    parser.add_argument(
        "changes",
        type=Path,
        metavar="FILE",
        help='a JSON Lines file of changes, each with a "type": interaction, friendship, user, '
        "item, availability, delete_user or withdraw_item",
    )
    parser.add_argument(
        "--skip-removed",
        action="store_true",
        help="leave out the changes that name a deleted user or a withdrawn item, instead of "
        "refusing the whole file",
    )


def _clicks(parser: ArgumentParser) -> None:
    shared.add_folder(parser)
    shared.add_json(parser)


def _report(parser: ArgumentParser) -> None:
    shared.add_folder(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="the .html file to write (default: report.html)",
    )


def _explain(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("--user", required=True, help="the user's id")
    parser.add_argument("--item", required=True, help="the id of any item, listed or not")
    shared.add_k(parser, "the length of the user's list")
    parser.add_argument(
        "--since",
        metavar="TIME",
        help="also say why the item rose or fell since this time, or with `previous` since the "
        "model that the last training replaced",
    )
    parser.add_argument(
        "--allow-unknown",
        action="store_true",
        help="for an unknown --user, explain the list of trending items instead of giving an error",
    )
    shared.add_route(parser)
    shared.add_filters(parser)
    shared.add_arrangement(parser)
    shared.add_context(parser)
    shared.add_json(parser)
    shared.add_end_user(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the explanation to a self-contained .html or .graphml file",
    )


def _plan(parser: ArgumentParser) -> None:
    shared.add_folder(
        parser,
        "the folder of a model that was trained --with plans, or of a planner from train-planner",
    )
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--user", help="plan the rest of the day for the user with this id")
    subject.add_argument(
        "--context",
        type=Path,
        metavar="FILE",
        help="plan the tool calls for the JSON object in this file, with a planner from "
        "train-planner",
    )
    parser.add_argument(
        "--at",
        metavar="TIME",
        help="with --user, when the plan starts, on the log's clock (default: now)",
    )
    parser.add_argument(
        "--near",
        metavar="ITEM",
        help="with --user, the venue to start from (default: the user's last)",
    )
    shared.add_json(parser)
    shared.add_end_user(parser)
    shared.add_plan_backend(parser)


def _train_planner(parser: ArgumentParser) -> None:
    parser.add_argument(
        "examples",
        type=Path,
        metavar="EXAMPLES",
        help="contexts with their plans: a JSON Lines file, or a CSV file in the layout of the "
        "GSISR data set",
    )
    parser.add_argument(
        "--tools",
        required=True,
        metavar="FILE",
        help="the tool library: a JSON file, or gsisr for the built-in one of that data set",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="PLANNER",
        help="the folder in which to save the planner",
    )
    parser.add_argument(
        "--settings",
        metavar="FILE",
        help="a TOML file of settings with a [plans] table, or the preset small-planner",
    )
    shared.add_seed(parser)


def _evaluate(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--test",
        type=Path,
        required=True,
        metavar="FILE",
        help="the held-out interactions, such as the test.csv that `split` writes",
    )
    parser.add_argument(
        "-k",
        type=positive,
        nargs="+",
        default=[5, 10, 20, 50],
        metavar="N",
        help="the lengths of list at which to score (default: 5 10 20 50)",
    )
    parser.add_argument(
        "--per-user", type=Path, metavar="FILE", help="write each user's scores to this .csv file"
    )
    shared.add_route(
        parser,
        repeats_help="allow items that the user already likes, and score the test pairs that are "
        "in the training data too",
    )
    shared.add_variety(parser)
    add_reading(parser)


def _serve(parser: ArgumentParser) -> None:
    parser.epilog = (
        "The environment variable CONNECTIONMIND_TOKEN sets the operator's token. "
        "CONNECTIONMIND_END_USER_TOKEN sets a second one, which can only ask for end users' "
        "answers."
    )
    shared.add_model(
        parser, "the folder of a model, or of a planner from train-planner", deadline=2
    )
    shared.add_plan_backend(parser)
    parser.add_argument(
        "--port",
        type=natural,
        default=8000,
        metavar="N",
        help="the port on which to listen (default: 8000)",
    )
    parser.add_argument(
        "--workers",
        type=positive,
        default=1,
        metavar="N",
        help="how many processes answer requests (default: 1)",
    )
    parser.add_argument(
        "--refresh-minutes",
        type=float,
        default=60,
        metavar="N",
        help="fold what was posted into the graph every N minutes, or never with 0 (default: 60)",
    )
    shared.add_host(parser)


def _mcp(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--view",
        choices=["end_user", "operator"],
        default="end_user",
        help="what the assistant may see: end_user (default) shows only a user whom it names and "
        "their friends, and operator shows everyone",
    )
    parser.add_argument(
        "--port",
        type=natural,
        metavar="N",
        help="serve over HTTP on this port, at /mcp (default: over standard input and output)",
    )
    shared.add_host(parser)


def _bench(parser: ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="the folder in which to write report.html and results.json, or with --task "
        "TASK.json; a rerun reuses the finished work that is kept there",
    )
    parser.add_argument(
        "--test",
        type=Path,
        metavar="FILE",
        help="the held-out interactions (default: DATA is split as `split` would do it)",
    )
    parser.add_argument(
        "--seeds",
        type=positive,
        default=1,
        metavar="N",
        help="train this many models, each with another seed (default: 1)",
    )
    shared.add_settings(parser)
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        choices=["ablations", "hybrid", "explanations"],
        help="leave this part of the report out; may be repeated",
    )
    shared.add_policy_to_train(parser)
    parser.add_argument(
        "--backend", metavar="URL", help="the URL of the chat endpoint that has --backend-model"
    )
    parser.add_argument(
        "--backend-model",
        metavar="NAME",
        help="use this chat model at the URL --backend as the policy",
    )
    parser.add_argument(
        "--rectools",
        type=Path,
        metavar="PYTHON",
        help="add SASRec as a baseline, run by this Python, which must have RecTools",
    )
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="add a function in a Python file of yours as a baseline; may be repeated",
    )

    stages = parser.add_argument_group("an optional stage instead")
    stages.add_argument(
        "--task",
        choices=OPTIONAL_STAGES,
        help="benchmark this optional stage instead; it needs a --test file of its own kind, "
        "unless --tools is given",
    )
    stages.add_argument(
        "--tools",
        metavar="FILE",
        help="with --task plans, a tool library as for train-planner; DATA is then a file of "
        "examples for it",
    )
    stages.add_argument(
        "--judge",
        nargs=2,
        metavar=("URL", "MODEL"),
        help="with --task plans, also have the plans marked by this model at an OpenAI-compatible "
        "endpoint",
    )
