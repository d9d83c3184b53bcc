"""Picks the subcommand, imports only what it needs, and prints errors plainly."""

import atexit
import gc
import io
import os
import signal
import sys
import threading

from kanbench import UserError
from kanbench.cli import commands
from kanbench.cli.arguments import LIGHTNING_COMMANDS, build_parser

SHUTDOWN_SECONDS = 20


def _exit_now() -> None:
    os.write(2, b"kanbench: interrupted, and did not shut down in time.\n")
    os._exit(130)


def _interrupt(*_: object) -> None:
    """An interrupt at a bad moment can hang Lightning's shutdown, which ignores any further Ctrl-C."""
    deadline = threading.Timer(SHUTDOWN_SECONDS, _exit_now)
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which would then list all its objects as leaked
        gc.freeze()


def main(args: list[str] | None = None) -> None:
    if args is None:
        args = sys.argv[1:]
        # Importing torch and Lightning makes a million lasting objects, which the collector would scan again and again.
        gc.set_threshold(200_000, 20, 100)
        atexit.register(_skip_last_collection)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not exist in the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if args and args[0] in LIGHTNING_COMMANDS:
            commands.lightning(args[0], args[1:])
        else:
            options = build_parser().parse_args(args)
            getattr(commands, options.command)(options)
    except (UserError, OSError) as error:
        sys.exit(f"kanbench: {error}")
    except KeyboardInterrupt:
        print("kanbench: interrupted.", file=sys.stderr)
        sys.exit(130)
