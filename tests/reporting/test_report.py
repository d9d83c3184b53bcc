import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kanbench.reporting import statistics
from kanbench.reporting.report import write_report
from kanbench.reporting.study import Study, load_study, write_csv
from kanbench.reporting.verdict import verdict
from kanbench.results import complete

NASTY = "=1+1 <script>alert(1)</script> $a_b$ & \\input{x}"


def made_up(leads, folder):
    """A study in which the KAN leads by the given amounts, and width 2 is best on validation rows only."""
    generator, rows = np.random.default_rng(0), []
    for (dataset, lead), model, width, fold in product(leads.items(), ["kan", "mlp", "trivial"], [1, 2], range(5)):
        accuracy = 0.7 + (model == "kan") * lead + (width == 1) * 0.1 + generator.normal(0, 0.002)
        sizes = dict.fromkeys(["parameters", "flops_per_row", "train_seconds", "epoch_seconds"], 100 * width)
        fields = {
            "dataset": dataset,
            "model": model,
            "width": width,
            "fold": fold,
            "split_seed": 0,
            "variant": "",
            **sizes,
        }
        fields |= {
            "test_accuracy": accuracy,
            "val_accuracy": width / 3,
            "rows_train": 70,
            "rows_val": 10,
            "rows_test": 20,
        }
        rows.append(complete(fields))
    write_csv(pd.DataFrame(rows), folder / "results.csv")
    (folder / "study.json").write_text('{"metric": "accuracy"}')
    return load_study(folder)


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=15, unique=True), st.floats(0, 1))
def test_the_corrected_test_is_a_t_test_with_inflated_variance(values, ratio):
    values = np.array(values, float)
    stretched = values.mean() + (values - values.mean()) * np.sqrt(1 + len(values) * ratio)
    expected = stats.ttest_1samp(stretched, 0)
    assert statistics.corrected_t(values, ratio) == pytest.approx(
        (values.mean(), *expected.confidence_interval(), expected.pvalue)
    )


def test_holm():
    np.testing.assert_allclose(
        statistics.holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6])), [0.09, np.nan, 0.04, 0.09, 0.6]
    )


def test_test_rows_choose_the_width_only_when_asked(tmp_path):
    study = made_up({"a": 0.05}, tmp_path)
    assert set(study.chosen.width) == {2}
    paper = Study(study.runs, choose_on="test", metric="accuracy")
    assert set(paper.chosen.width) == {1} and statistics.differences(paper).p.isna().all()
    assert "chosen on the test set" in verdict(paper)[0]


def test_the_verdict_follows_the_results(tmp_path):
    text = " ".join(verdict(made_up({"a": 0.05, "b": -0.05, "c": 0}, tmp_path)))
    assert "The KAN beats the MLP on a (by" in text and "The MLP beats the KAN on b (by" in text
    assert "Between the KAN and the MLP, there are too few data to say on c" in text and "Wilcoxon" not in text
    assert "On a, the MLP does not beat the majority class" in text
    assert "Wilcoxon p = 0.031" in " ".join(verdict(made_up(dict.fromkeys("abcdef", 0.05), tmp_path)))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return write_report(made_up({NASTY: 0.05, "NA": 0}, folder), folder)


def test_names_stay_text(page):
    assert "<script>" not in page.read_text() and load_study(page.parent).datasets == [NASTY, "NA"]
    assert f"'{NASTY}" in (page.parent / "table2.csv").read_text()
    assert r"\$a\_b\$ \& \textbackslash{}input\{x\}" in (page.parent / "table2.tex").read_text()
    assert (page.parent / "figure2.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_in_a_browser(page):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        tab, requests = (
            playwright.chromium.launch(executable_path=browser).new_page(viewport={"width": 800, "height": 600}),
            [],
        )
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(page.as_uri())
        assert NASTY in tab.inner_text("#verdict") and tab.locator("#scores tbody tr").count() == 6
        assert tab.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 5
        assert tab.evaluate("document.documentElement.scrollWidth") <= 800
        assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]


@pytest.mark.slow
def test_report_does_not_import_torch(page):
    script = (
        f"import sys, kanbench.cli as c; c.main(['report', {str(page.parent)!r}]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
