"""The command line's grammar."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import NoReturn

LIGHTNING_COMMANDS = {
    "fit": "train one model and score it",
    "validate": "score a checkpoint on its validation rows",
    "test": "score a checkpoint on its test rows",
}
FIT_HELP = """usage: kanbench fit --config CONFIG [--config CONFIG ...] [--OPTION VALUE ...]

Train one model, score it, and save it in lightning_logs/version_N. Later configs and options override earlier ones.

  kanbench fit --config gamma                            a small KAN on one of the paper's data sets
  kanbench fit --config gamma --config backbones/mlp     an MLP in its place
  kanbench fit --config gamma --config recipes/bagged    the default recipe: a bag of KANs
  kanbench fit --config table --config recipes/bagged --data.path my.csv --data.target price

A config is a YAML file, or the name of a shipped one:
  data sets    breast_cancer, spam, gamma, adult, shuttle, poker_dealt; and, after a download, dry_bean, musk,
               diabetes, poker
  backbones/   kan, mlp, spline_mlp, rbf, chebyshev, additive
  recipes/     bagged, then bagged_mlp or light on top; precise, for a noise-free function
  baselines/   linear, boosting, lightgbm, catboost, trivial

Common options:
  --model.hidden "[32, 16]"        hidden widths
  --model.backbone.grid_size 8     intervals in each spline
  --optimizer.lr 0.01              learning rate. --optimizer and --lr_scheduler also take a class
  --data.fold 2                    which of five folds is the test set
  --data.members 8                 train a bag of this many
  --data.batch_size 512            rows in a batch
  --trainer.max_epochs 20          any argument of Lightning's Trainer is --trainer.NAME
  --trainer.accelerator gpu        train on a GPU
  --seed_everything 0              the seed
  --ckpt_path FILE                 resume from a checkpoint

More:
  --print_config                   show the complete config, and stop
  --data.help CLASS                a class's options; also --model.backbone.help and --model.optimizer.help
  --help-all                       list every option"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _add_file_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("how the file is written (guessed when not given)")
    group.add_argument("--separator", help="the character between cells, or 'tab'")
    group.add_argument("--encoding", help="a Python codec name")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--date-format", help="a strptime format, such as %%d/%%m/%%Y")
    group.add_argument(
        "--missing", nargs="+", action="extend", metavar="TEXT", help="more spellings of a missing value"
    )
    group.add_argument("--header", action=BooleanOptionalAction, help="whether the first row holds names")
    group.add_argument("--skip-rows", type=int, metavar="N", help="rows above the table")
    group.add_argument("--sheet", help="a workbook's sheet")


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="kanbench", description="KAN or MLP? Reproducible answers for tabular data.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, of_run: bool = False) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if of_run:
            added.add_argument("run", type=Path, help="a run's folder")
            added.add_argument(
                "--trust",
                nargs="+",
                action="extend",
                default=[],
                metavar="MODULE",
                help="modules that the run may import",
            )
        return added

    for name, summary in LIGHTNING_COMMANDS.items():
        command(name, summary)

    sweep = command("sweep", "run a study, or pick it up where it stopped")
    sweep.add_argument("file", help="a sweep's YAML file")
    sweep.add_argument("--datasets", nargs="+", metavar="NAME", help="run only these")
    sweep.add_argument("--write-configs", type=Path, metavar="DIR", help="write each point's config, and train nothing")
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    report = command("report", "write the report on a study, or on several that share tables and splits")
    report.add_argument("folders", nargs="+", type=Path, metavar="folder", help="a study's folder")
    report.add_argument("--metric", metavar="NAME", help="judge by this one, not the first study's")
    report.add_argument("--reference", metavar="MODEL", help="the model that the report is about")
    report.add_argument("--out", type=Path, metavar="DIR", help="default: the study's folder, or one in lightning_logs")

    compare = command("compare", "KAN, MLP or trees for your own table?")
    compare.add_argument("file", type=Path, help="a CSV, TSV, Parquet or xlsx file")
    compare.add_argument("--target", required=True, metavar="COLUMN", help="the column to predict")
    compare.add_argument("--task", choices=["classification", "regression"])
    compare.add_argument("--metric", metavar="NAME", help="default: auroc for two classes, log_loss for more, or rmse")
    compare.add_argument(
        "--positive", metavar="CLASS", help="of two classes (default: yes, 1 or the like, else the rarer)"
    )
    compare.add_argument(
        "--threshold", type=float, metavar="P", help="default: for a rare class, the one with the best F1"
    )
    compare.add_argument("--group-by", metavar="COLUMN", help="keep rows with equal values on one side of each split")
    compare.add_argument("--order-by", metavar="COLUMN", help="train on the past and test on what follows")
    compare.add_argument("--time-limit", type=float, metavar="SECONDS", help="stop then, with the best model so far")
    compare.add_argument("--dry-run", action="store_true", help="print what was understood, and stop")
    uses = {
        "drop": "leave out",
        "numeric": "read as numbers",
        "categorical": "read as categories",
        "dates": "read as dates",
    }
    for name, use in uses.items():
        compare.add_argument(f"--{name}", nargs="+", action="extend", metavar="COLUMN", help=f"columns to {use}")
    _add_file_options(compare)

    for study in (sweep, compare):
        study.add_argument("--workers", type=int, metavar="N", help="processes (default: one for each core)")
        study.add_argument("--out", type=Path, metavar="DIR", help="the study's folder (default: in lightning_logs)")

    predict = command("predict", "score new rows with a trained model", of_run=True)
    predict.add_argument("file", type=Path, help="the rows")
    predict.add_argument("--out", type=Path, required=True, metavar="CSV")
    predict.add_argument("--keep", nargs="+", action="extend", default=[], metavar="COLUMN", help="columns to copy")
    predict.add_argument("--threshold", type=float, metavar="P", help="the probability from which a row is a case")
    predict.add_argument(
        "--interval", type=float, metavar="SHARE", help="add bounds that hold this share of true values"
    )
    predict.add_argument("--flags", action="store_true", help="add a column that marks rows unlike the training rows")
    _add_file_options(predict)

    explain = command("explain", "write a page that shows what a model learned", of_run=True)
    explain.add_argument("--out", type=Path, metavar="DIR", help="default: the run's folder")
    explain.add_argument("--data", type=Path, metavar="FILE", help="the training file, if it has moved")
    explain.add_argument("--formula", action="store_true", help="also search for a symbolic formula")

    export = command("export", "write a trained model as ONNX", of_run=True)
    export.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    return parser
