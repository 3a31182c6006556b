"""Reading examples and contexts from files."""

from pathlib import Path

from pydantic import ValidationError

from connectionmind.datasets.files import read_text
from connectionmind.errors import DataError
from connectionmind.tasks.plans.examples import CONTEXT_ADAPTER, Context, PlanExample
from connectionmind.tasks.plans.gsisr import read_gsisr
from connectionmind.tasks.plans.library import first_cause


def read_examples(path: str | Path) -> list[PlanExample]:
    """Read the examples for a planner from a file.

    Args:
        path: A JSON Lines file, in which each line that is not blank has the fields of a
            `PlanExample`. A file with the suffix `.csv` is read in the layout of Amap's GSISR data
            instead. Either may be gzipped, with `.gz` at the end of its name.

    Returns:
        The examples in the file's order. Their plans are not yet checked against a tool library.

    Raises:
        DataError: The file cannot be read, a line or row is not an example, or a CSV file lacks
            one of GSISR's columns.
    """
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if ".csv" in suffixes:
        return read_gsisr(Path(path))

    # `splitlines` would also split at characters that may stand inside a JSON string.
    text = read_text(Path(path))
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    examples = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            examples.append(PlanExample.model_validate_json(line))
        except ValidationError as error:
            raise DataError(f"{path}, line {number}: {first_cause(error)}") from error
    return examples


def read_context(path: Path) -> Context:
    try:
        return CONTEXT_ADAPTER.validate_json(read_text(path))
    except ValidationError as error:
        raise DataError(f"{path}: {first_cause(error)}") from error
