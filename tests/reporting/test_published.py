import numpy as np
import pandas as pd
import pytest

from kanbench.reporting import published
from kanbench.reporting.study import load_study


@pytest.fixture(scope="module")
def study(repo):
    return load_study(repo / "results/arena")


def test_published_ratings_are_tabarenas_and_a_twin_gets_the_same(study, monkeypatch):
    """The expected ratings come from an independent Bradley-Terry fit to the same 32 tables."""
    monkeypatch.setattr(published, "RESAMPLES", 2)
    _, theirs = published.shared_errors(study)
    ours = pd.DataFrame({"twin": theirs["CAT (default)"], "hopeless": np.inf})
    monkeypatch.setattr(published, "shared_errors", lambda study: (ours, theirs))
    table = published.standing(study).set_index("method")
    expected = {"RF (default)": 1000, "GBM (default)": 1135, "CAT (default)": 1354, "TABICLV2 (default)": 1662}
    assert table.elo[list(expected)].tolist() == pytest.approx(list(expected.values()), abs=3)
    assert table.elo["twin"] == pytest.approx(table.elo["CAT (default)"], abs=1)
    assert table.place["hopeless"] == 65


def test_a_method_that_lacks_a_table_is_checked_on_the_others_but_not_rated(study, monkeypatch):
    monkeypatch.setattr(published, "RESAMPLES", 2)
    assert published.counterparts(study).set_index("Ours").loc["catboost", "Within 5%"].endswith(" of 31")
    standing = published.standing(study)
    assert "catboost" not in set(standing.method) and (standing.datasets == 32).all()


def test_our_lightgbm_lies_near_the_published_one(study):
    row = published.counterparts(study).set_index("Published").loc["GBM (default)"]
    ours = study.runs.query("model == 'lightgbm' and dataset == 'houses' and not trial > 0").test_rmse.item()
    theirs = study.published.query("method == 'GBM (default)' and dataset == 'houses'").metric_error.item()
    assert ours == pytest.approx(theirs, rel=0.02) and float(row["Median ratio of errors"]) == pytest.approx(
        1, abs=0.01
    )
