"""A hook for MkDocs, which fills each `<!-- generated: NAME -->` of the manual from the source."""

import argparse
import re
from importlib.resources import files

from connectionmind.cli.parser import build_parser
from connectionmind.datasets import kinds


def commands() -> str:
    """Each command's `--help`."""
    actions = build_parser()._actions
    (subcommands,) = (each for each in actions if isinstance(each, argparse._SubParsersAction))
    sections = []
    for name, parser in subcommands.choices.items():
        sections.append(f"## {name}\n\n```text\n{parser.format_help()}```")
    return "\n\n".join(sections)


def known_kinds() -> str:
    meanings = {
        "A liking": kinds.LIKINGS,
        "Merely seen": kinds.MERELY_SEEN,
        "A return": kinds.RETURNS,
        "A dislike": kinds.DISLIKES + kinds.REJECTIONS,
        "Neutral": kinds.NEUTRAL,
    }
    rows = [f"| {meaning} | {', '.join(names)} |" for meaning, names in meanings.items()]
    return "\n".join(["| Meaning | Kinds |", "|---|---|", *rows])


def wording() -> str:
    text = files("connectionmind.support").joinpath("wording.toml").read_text(encoding="utf-8")
    return f"```toml\n{text}```"


GENERATED = {"commands": commands, "kinds": known_kinds, "wording": wording}


def on_page_markdown(markdown: str, **unused: object) -> str:
    # GitHub needs a bar in a table's code to be escaped, and Python-Markdown would show the escape.
    markdown = markdown.replace(r"\|", "|")
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: GENERATED[found[1]](), markdown)
