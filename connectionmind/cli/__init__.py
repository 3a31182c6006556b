"""The command line."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from connectionmind.cli import commands
from connectionmind.cli.parser import build_parser
from connectionmind.cli.text import printable
from connectionmind.errors import ConnectionMindError
from connectionmind.support.progress import AboveBars, log


def main(argv: Sequence[str] | None = None) -> None:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    progress = AboveBars()
    log.addHandler(progress)
    log.setLevel(logging.INFO if commands.is_main_process() else logging.WARNING)
    run_command = getattr(commands, arguments.command.replace("-", "_"))
    try:
        run_command(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python flushes the output again as it exits,
        # which would be a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ConnectionMindError, OSError) as error:
        print(f"connectionmind: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    except ModuleNotFoundError as error:
        # The install for serving leaves out what only training and the optional stages need.
        print(
            f"connectionmind: this needs {error.name}; in the project's folder, run: pip install .",
            file=sys.stderr,
        )
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)  # 128 + SIGINT, as a shell reports it
    finally:
        log.removeHandler(progress)
