"""The options that several commands take. Imports nothing heavy, so that `--help` is instant."""

import argparse
from argparse import ArgumentParser
from pathlib import Path

LARGEST_NUMBER = 2**31 - 1
STAGE_PURPOSES = {
    "viewing": "viewing ranks for the item on a user's screen",
    "query": "query ranks for a search",
    "plans": "plans fills the rest of a user's day with venues",
}


def add_folder(parser: ArgumentParser, help_text: str = "the model's folder") -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help=help_text)


def add_model(
    parser: ArgumentParser, help_text: str = "the model's folder", deadline: float = 10
) -> None:
    """The folder, and the options with which its model is opened."""
    add_folder(parser, help_text)
    parser.add_argument(
        "--wording",
        type=Path,
        metavar="FILE",
        help="a TOML file of your own sentences for the reasons",
    )
    policy = parser.add_argument_group("the policy")
    policy.add_argument(
        "--policy-share",
        type=float,
        metavar="SHARE",
        help="the share of the users, from 0 to 1 and most active first, who are answered by the "
        "policy (default: what validation chose, or 0.1 with --backend-model)",
    )
    policy.add_argument(
        "--control-share",
        type=float,
        default=0,
        metavar="SHARE",
        help="the share of the policy's users who get the student instead, so that the two can be "
        "compared by their clicks (default: 0)",
    )
    policy.add_argument(
        "--backend",
        default="transformers",
        help="where a pretrained policy runs: transformers (default), vllm, or the URL of "
        "`vllm serve`; with --backend-model, the URL of a chat endpoint",
    )
    policy.add_argument(
        "--backend-model",
        metavar="NAME",
        help="use this chat model at the URL --backend as the policy",
    )
    parser.set_defaults(usual_deadline=deadline)
    policy.add_argument(
        "--deadline",
        type=float,
        metavar="SECONDS",
        help="how long a pretrained policy or a chat model may take for each user before the "
        f"student answers instead (default: {deadline}, or 60 for a chat model)",
    )


def add_plan_backend(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plan-backend",
        default="transformers",
        help="where the planner runs: transformers (default), vllm, or the URL of `vllm serve`",
    )


def add_stages(parser: ArgumentParser, *stages: str) -> None:
    purposes = ", ".join(STAGE_PURPOSES[stage] for stage in stages)
    parser.add_argument(
        "--with",
        dest="stages",
        action="append",
        default=[],
        choices=stages,
        help=f"train this optional stage too: {purposes}; may be repeated",
    )


def add_policy_to_train(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        default="graph",
        help="the policy to train: graph (default), which is the built-in graph language model, "
        "or the Hugging Face id or the folder of a causal language model",
    )


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--settings",
        metavar="FILE",
        help="a TOML file of training settings, or a preset: gpu, small-llm, 3b, 8b or "
        "small-planner (default: those that suit the policy)",
    )


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seed",
        type=natural,
        default=0,
        metavar="N",
        help="the seed of the random draws (default: 0)",
    )


def add_json(parser: ArgumentParser, help_text: str = "print JSON instead of text") -> None:
    parser.add_argument("--json", action="store_true", help=help_text)


def add_k(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "-k", type=positive, default=10, metavar="N", help=f"{meaning} (default: 10)"
    )


def add_end_user(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--end-user",
        action="store_true",
        help="give only what the user may see: no stranger's id, and no other person's amounts "
        "or times",
    )


def add_host(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address on which to listen for HTTP (default: 127.0.0.1); any address but "
        "loopback needs CONNECTIONMIND_TOKEN to be set",
    )


def add_route(
    parser: ArgumentParser, repeats_help: str = "allow items that the user already likes"
) -> None:
    parser.add_argument(
        "--route",
        choices=["auto", "policy", "student"],
        default="auto",
        help="which model answers; auto (default) gives the policy its share of the most active "
        "users, and the student the rest",
    )
    parser.add_argument(
        "--budget",
        type=positive,
        metavar="N",
        help="how many lists of edges a walk may read (default: as the model was trained)",
    )
    parser.add_argument("--repeats", action="store_true", help=repeats_help)


def add_filters(parser: ArgumentParser) -> None:
    filters = parser.add_argument_group("filters; each may be repeated")
    filters.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="keep only the items that have one of some values, as in 'brand=A|B', or a number "
        "in a range, as in price=5..20",
    )
    filters.add_argument(
        "--cap",
        action="append",
        default=[],
        metavar="NAME=N",
        help="list at most N items with any one value of NAME, as in brand=2",
    )


def add_variety(parser: ArgumentParser) -> argparse._ArgumentGroup:
    arrangement = parser.add_argument_group("arranging the list")
    arrangement.add_argument(
        "--diversity",
        type=float,
        default=0,
        metavar="0..1",
        help="how far an item is moved down for being like one above it (default: 0)",
    )
    arrangement.add_argument(
        "--new-share",
        type=float,
        default=0,
        metavar="0..1",
        help="the share of the places that go to items which few have tried (default: 0)",
    )
    return arrangement


def add_arrangement(parser: ArgumentParser) -> None:
    arrangement = add_variety(parser)
    arrangement.add_argument(
        "--pin",
        action="append",
        default=[],
        metavar="ITEM",
        help="put this item first; may be repeated, for the next places",
    )
    arrangement.add_argument(
        "--boost",
        action="append",
        default=[],
        metavar="ITEM=FACTOR",
        help="multiply this item's score by a factor above 0; may be repeated",
    )
    arrangement.add_argument(
        "--offset",
        type=natural,
        default=0,
        metavar="N",
        help="skip the first N items, which earlier pages have shown (default: 0)",
    )


def add_context(parser: ArgumentParser) -> None:
    context = parser.add_argument_group("in context")
    context.add_argument(
        "--viewing",
        metavar="ITEM",
        help="rank for a user who has this item on their screen; needs the viewing stage",
    )
    context.add_argument(
        "--related",
        action="store_true",
        help="with --viewing, give new items like the viewed one, and not where the user goes next",
    )
    context.add_argument(
        "--at",
        metavar="TIME",
        help="with --viewing, the time of the viewing on the log's clock, as in 2024-05-17T18:30",
    )
    context.add_argument(
        "--query",
        metavar="TEXT",
        help="rank for a user who has searched for this text; needs the query stage",
    )


# argparse puts the names of these two into its messages, as in "invalid natural value".
def natural(text: str) -> int:
    number = int(text)
    if not 0 <= number <= LARGEST_NUMBER:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to {LARGEST_NUMBER}")
    return number


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return natural(text)
