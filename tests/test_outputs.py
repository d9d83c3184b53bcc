"""kanbench replaces only files that it wrote, and only for the same job."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from kanbench import UserError, outputs
from kanbench.compare.effort import Effort
from kanbench.paths import CONFIGS
from kanbench.study.folder import holding
from kanbench.study.spec import read_sweep
from kanbench.training.saved import load_run

SWEEP = "datasets: [breast_cancer]\nmodels: [trivial]\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(cli):
    """Asserts that a command names the file, and changes nothing."""

    def run(name, *args):
        before = contents()
        with pytest.raises(SystemExit, match=f"{name}.*will not overwrite"):
            cli(*args)
        assert contents() == before

    return run


def test_the_rule():
    path = Path("a/out.txt")
    for text in ("one", "two"):
        outputs.write_text(path, text, "this job")
    shutil.move("a", "b")
    path = Path("b/out.txt")
    with pytest.raises(UserError, match="another job .this job"):
        outputs.claim("that job", path)
    with pytest.raises(KeyError), outputs.writing(path, "this job") as partial:
        partial.write_text("half")
        raise KeyError
    assert path.read_text() == "two"
    outputs.claim("this job", path)
    path.write_text("two, with my notes")
    outputs.discard(path)
    with pytest.raises(UserError, match="changed since"):
        outputs.claim("this job", path)


@pytest.mark.slow
def test_predict_and_export(cli, refused, tier_run, spend_run, customers):
    shutil.copy(customers, "new.csv")
    os.mkfifo("pipe")
    os.symlink("new.csv", "link.csv")
    for name in ("new.csv", "pipe", "link.csv"):
        refused(name, "predict", tier_run, customers, "--out", name)
        refused(name, "export", tier_run, "--out", name)
    refused("customers.csv", "predict", tier_run, "new.csv", "--out", customers)
    Path("out.csv").touch()
    for rows in (600, 10):
        pd.read_csv(customers)[:rows].to_csv("new.csv", index=False)
        cli("predict", tier_run, "new.csv", "--out", "out.csv")
        assert len(pd.read_csv("out.csv")) == rows
    refused("out.csv", "predict", tier_run, customers, "--out", "out.csv")
    refused("out.csv", "predict", spend_run, "new.csv", "--out", "out.csv")


def test_explain_and_save(cli, refused, spend_run, tier_run):
    Path("formula.txt").write_text("mine")
    refused("formula.txt", "explain", spend_run, "--formula", "--out", ".")
    cli("explain", spend_run, "--out", ".")
    refused("explain.html", "explain", tier_run, "--out", ".")
    Path("config.yaml").write_text("mine")
    with pytest.raises(UserError, match="config.yaml"):
        load_run(spend_run).save(".")


@pytest.mark.slow
def test_sweeps_and_reports(cli, refused, repo):
    for name in ("one.yaml", "two.yaml", "fair.yaml"):
        Path(name).write_text(SWEEP)
    shutil.copytree(
        repo / "results/fair", "published", ignore=shutil.ignore_patterns("*.html", "*.pdf", "table2*", ".*")
    )
    refused("results.csv", "sweep", "fair.yaml", "--out", "published")
    refused("results.csv", "sweep", "fair.yaml", "--out", "published", "--write-configs", "jobs")
    Path("published/report.html").write_text("mine")
    refused("report.html", "report", "published")

    cli("sweep", "one.yaml", "--out", "study", "--workers=1")
    refused("study.json", "sweep", "two.yaml", "--out", "study")
    Path("elsewhere").mkdir()
    Path("elsewhere/one.yaml").write_text(SWEEP.replace("breast_cancer", "spam"))
    refused("study.json", "sweep", "elsewhere/one.yaml", "--out", "study")
    Path("0.yaml").write_text("mine")
    refused("0.yaml", "sweep", "one.yaml", "--out", "study", "--write-configs", ".")
    with holding(Path("study")), pytest.raises(SystemExit, match="another sweep is running"):
        cli("sweep", "one.yaml", "--out", "study", "--write-configs", "jobs")
    assert not Path("jobs").exists()

    shutil.rmtree("study/.kanbench")  # as a copy of study/* would
    refused("study.json", "sweep", "two.yaml", "--out", "study")
    cli("sweep", "one.yaml", "--out", "study", "--workers=1")


@pytest.fixture
def quick_compare(monkeypatch, customers):
    sweep = read_sweep(CONFIGS / "sweeps/compare.yaml")
    sweep.models = {name: sweep.models[name] for name in ("kan", "trivial")}
    monkeypatch.setattr("kanbench.compare.study.read_sweep", lambda _: sweep)
    monkeypatch.setattr("kanbench.compare.effort.BY_SIZE", {1000: Effort(1, 1, 1)})
    for name, rows in (("results.csv", 100), ("sales.2023.csv", 100), ("sales.2024.csv", 120)):
        pd.read_csv(customers)[:rows].to_csv(name, index=False)
    return lambda name, *args: ("compare", name, "--target", "tier", "--workers=1", *args)


@pytest.mark.slow
def test_compare_keeps_the_users_files(cli, refused, quick_compare):
    refused("results.csv", *quick_compare("results.csv", "--out", "."))
    Path("theirs/best").mkdir(parents=True)
    Path("theirs/best/result.json").write_text("{}")
    refused("result.json", *quick_compare("results.csv", "--out", "theirs"))

    cli(*quick_compare("sales.2023.csv", "--out", "study"))
    cli("explain", "study/best")
    Path("study/best/notes.txt").write_text("mine")
    cli(*quick_compare("sales.2023.csv", "--out", "study"))
    assert Path("study/best/explain.html").exists()
    refused("study.json", *quick_compare("sales.2024.csv", "--out", "study"))

    shutil.copy("sales.2024.csv", "sales.2023.csv")  # the same job, on fresher rows
    cli(*quick_compare("sales.2023.csv", "--out", "study"))
    assert load_run("study").result["rows_train"] == 120 and Path("study/best/notes.txt").read_text() == "mine"
    assert not Path("study/best/explain.html").exists()


@pytest.mark.slow
def test_two_tables_never_share_a_default_folder(cli, quick_compare):
    for name in ("sales.2023.csv", "sales.2024.csv", "sales.2024.csv"):
        cli(*quick_compare(name))
    shutil.copy("sales.2023.csv", "sales.2024.csv")
    cli(*quick_compare("sales.2024.csv"))
    assert len(list(Path("lightning_logs").iterdir())) == 3
