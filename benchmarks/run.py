"""Times each interface beside its peer, and prints Markdown tables. Run it on an idle Linux machine."""

import argparse
import tempfile
from pathlib import Path

import commands
import functions
import layers
import rivals

from kanbench.training.writer import environment

IN_MEMORY = {
    work.__name__: work
    for work in (
        layers.layer,
        layers.untuned,
        layers.wide_layers,
        layers.plain,
        layers.inference,
        layers.step,
        layers.memory,
        commands.estimator,
        commands.bag,
        rivals.rivals,
    )
}
ON_DISK = {
    work.__name__: work
    for work in (
        functions.precise,
        functions.scaling,
        functions.snapping,
        commands.start,
        commands.private,
        commands.small,
        commands.tables,
        commands.predict,
        commands.coverage,
        commands.export,
        commands.wide,
        commands.planning,
        commands.million,
        commands.dry_bean,
        commands.diabetes,
        commands.study,
    )
}

if __name__ == "__main__":
    known = [*IN_MEMORY, *ON_DISK]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the runs in")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(known):
        parser.error(f"unknown part {min(unknown)}")
    print(environment())
    for part in options.parts or known:
        if part in IN_MEMORY:
            IN_MEMORY[part]()
        else:
            with tempfile.TemporaryDirectory() as scratch:
                ON_DISK[part](options.keep or Path(scratch))
