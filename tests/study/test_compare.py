import json
from dataclasses import replace

import pandas as pd
import pytest

from kanbench.study import compare


def test_compare_ranks_models_and_keeps_the_first_splits_kan(cli, customers, tmp_path, capsys, monkeypatch):
    whole = compare.read_sweep
    shorter = {"grid": {"data.fold": [0, 1]}, "set": {"trainer.max_epochs": 4}}
    monkeypatch.setattr(compare, "read_sweep", lambda path: replace(whole(path), **shorter))
    cli("compare", customers, "--target", "SPEND", "--drop", "tier", "--out", tmp_path, "--workers=1")
    printed, runs = capsys.readouterr().out, pd.read_csv(tmp_path / "results.csv")
    assert "regression of 'spend'" in printed and "id: left out" in printed and "5. trivial" in printed
    assert "The KAN did not win" in printed
    first = runs.query("model == 'kan' and fold == 0").sort_values("val_rmse").iloc[0]
    best = json.loads((tmp_path / "best/result.json").read_text())
    assert (best["width"], best["test_rmse"]) == (first.width, pytest.approx(first.test_rmse))


def test_a_giveaway_column_is_pointed_out(cli, customers, capsys):
    cli("compare", customers, "--target", "tier", "--dry-run")
    warnings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning")]
    assert len(warnings) == 1 and "'spend'" in warnings[0]


@pytest.mark.parametrize(
    ("name", "target", "line"),
    [
        ("Telco-Customer-Churn", "Churn", "TotalCharges: number, 11 missing"),
        ("bank-additional", "y", "cons.price.idx: number"),
        ("winequality-white", "quality", "Rows: 4,898"),
    ],
)
def test_real_tables_are_understood(cli, real_data, capsys, name, target, line):
    cli("compare", real_data(f"tables/{name}.csv"), "--target", target, "--dry-run")
    printed = capsys.readouterr().out
    assert line in printed and "Warning" not in printed
