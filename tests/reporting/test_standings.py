"""Statistics over splits and data sets, on made-up studies whose truth is known."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from kanbench import UserError
from kanbench.reporting import figures, leaderboard, pooling, statistics, tables
from kanbench.reporting.blending import greedy_weights
from kanbench.reporting.joining import open_studies
from kanbench.reporting.report import write_report
from kanbench.reporting.study import load_study, write_csv
from kanbench.reporting.verdict import verdict
from kanbench.results import complete
from kanbench.scores import SCORES
from kanbench.training.metrics import score


@pytest.fixture
def made_up(tmp_path):
    """A regression study. `fields` gives a run's RMSE, or its fields, from its data set, model, fold and trial."""

    def make(fields, datasets="a", models=("kan", "mlp"), trials=(None,), name="study", **about):
        rows = []
        for dataset, model, fold, trial in product(datasets, models, range(5), trials):
            own = fields(dataset, model, fold, trial)
            own = own if isinstance(own, dict) else {"val_rmse": own, "test_rmse": own}
            names = {"dataset": dataset, "model": model, "fold": fold, "split_seed": 0, "seed": 0, "trial": trial}
            sizes = {"rows_train": 700, "rows_val": 100, "rows_test": 200, "cpu_seconds": 2.0, "outputs": 1}
            identity = {"table_hash": dataset, "split_hash": f"s{fold}", "run": "gone"}
            rows.append(
                complete(names | sizes | identity | {"variant": json.dumps({"lr": trial}) if trial else ""} | own)
            )
        (tmp_path / name).mkdir(exist_ok=True)
        write_csv(pd.DataFrame(rows), tmp_path / name / "results.csv")
        (tmp_path / name / "study.json").write_text(json.dumps({"format_version": 2, **about}))
        return load_study(tmp_path / name)

    return make


@pytest.mark.parametrize("factors", [[7] * 5, [6, 8, 7, 5, 9]])
def test_a_sevenfold_loss_on_every_fold_is_not_noise(made_up, factors):
    study = made_up(lambda _, model, fold, trial: 4.0**fold * (factors[fold] if model == "kan" else 1))
    gaps = 4.0 ** np.arange(5) * (np.array(factors) - 1)
    assert statistics.corrected_t(gaps, 0.25).p > 0.2
    assert "The MLP beats the KAN on a (with 0.1" in " ".join(verdict(study))
    assert statistics.differences(study).ratio.item() == pytest.approx(np.exp(np.log(factors).mean()))


def test_errors_near_zero_do_not_hide_a_large_lead(made_up):
    tiny = [0.3, 1e-9, 0.1, 1e-12, 0.2]
    study = made_up(lambda _, model, fold, trial: tiny[fold] if model == "kan" else 50.0)
    assert statistics.differences(study).winner.item() == "kan"


@pytest.mark.slow
def test_trying_both_scales_keeps_false_findings_rare(made_up):
    generator = np.random.default_rng(0)
    study = made_up(lambda *_: generator.lognormal(0, 1), [f"set_{number}" for number in range(200)])
    assert (statistics.differences(study).p < 0.05).mean() <= 0.05


def test_equal_differences_of_one_row_are_no_proof(made_up):
    def fields(dataset, model, fold, trial):
        return {"outputs": 2, "val_accuracy": 0.5, "test_accuracy": 0.8 + (model == "kan") / 200}

    assert 0.1 < statistics.differences(made_up(fields, metric="accuracy")).p.item() < 0.5
    assert statistics.corrected_t(np.ones(5), 0.25).p == 1 / 16


def test_the_ranking_is_corrected_for_every_pair(made_up):
    noise = np.random.default_rng(0).normal(0, 0.1, (4, 5))
    study = made_up(lambda _, model, fold, trial: 10 + 3 * (model == "3") + noise[int(model), fold], models="0123")
    table = statistics.ranking(study, "a")
    raw = statistics.compare(study, "a", table.index[0], "3").p
    assert table.p["3"] >= 4 * raw


def test_the_metric_chooses_and_judges(made_up):
    def fields(dataset, model, fold, trial):
        good = (model == "kan") * 0.1 + fold / 100 + trial / 10
        scores = {"accuracy": 0.9 - good, "auroc": 0.6 + good, "mine": good}
        return {"outputs": 2} | {f"{part}_{name}": value for part in ("val", "test") for name, value in scores.items()}

    own = {"mine": {"higher_is_better": False}}
    for metric, trial, winner in ((None, 1, "kan"), ("accuracy", 0, "mlp"), ("mine", 0, "mlp")):
        study = made_up(fields, trials=(0, 1), metric=metric, own_metrics=own)
        assert set(study.chosen.trial) == {trial} and statistics.differences(study).winner.item() == winner
        assert statistics.mean_ranks(study).index[0] == winner and study.metrics["a"].label in " ".join(verdict(study))


def test_stored_studies_are_still_judged_by_accuracy(repo):
    study = load_study(repo / "results/fair")
    table = statistics.differences(study)
    assert {metric.name for metric in study.metrics.values()} == {"accuracy"}
    assert list(table.index[table.winner != ""]) == ["shuttle", "poker_dealt"]
    assert 100 * table["mean"]["gamma"] == pytest.approx(0.24, abs=0.005)


@pytest.mark.slow
def test_everything_is_phrased_about_the_reference(made_up, tmp_path):
    study = made_up(
        lambda _, model, fold, trial: 9 + len(model) + fold, "abc", ["kan", "mine", "boosting"], reference="mine"
    )
    text = " ".join(verdict(study))
    assert "The KAN beats mine on" in text and "mine beats gradient boosting on" in text
    assert (
        "KAN beats gradient" not in text and "mine against kan" in write_report(study, tmp_path / "study").read_text()
    )


def test_figure_1_draws_a_baseline_as_it_was_chosen(made_up):
    def fields(dataset, model, fold, trial):
        sizes = {"width": 1 + trial, "parameters": 10 + trial} if model == "kan" else {}
        return {"val_rmse": 1 + trial, "test_rmse": 1 + trial, "trial": None} | sizes

    lines = figures.curves(made_up(fields, models=["kan", "linear"], trials=(0, 1))).axes[0].lines
    assert [line.get_ydata()[0] for line in lines if line.get_label() == "linear"] == [1]


def test_default_and_tuned_are_chosen_on_validation_and_pay_for_their_trials(made_up):
    def fields(dataset, model, fold, trial):
        return {"diverged": "yes"} if trial == 3 else {"val_rmse": [5, 1, 3][trial], "test_rmse": [30, 20, 10][trial]}

    study = made_up(fields, trials=range(4))
    rows = leaderboard.methods(study).query("model == 'kan' and fold == 0").set_index("regime")
    assert rows.test_score.to_dict() == {"default": 30, "tuned": 20} and rows.cpu_seconds.tolist() == [2, 8]
    assert tables.tuning_table(study).iloc[0, -1] == "Trial 1, on 5 of 5: lr 1"
    assert leaderboard.error_by_trials(study).kan.tolist() == pytest.approx([1 / 3, 0, 0, 0])
    assert "Trials that diverged: 5 of kan's" in " ".join(verdict(study))


def test_a_blend_finds_members_whose_errors_cancel():
    generator = np.random.default_rng(0)
    target, noise = generator.normal(size=(2, 500))
    members = [target + 9, target + noise, target - 3 * noise]
    assert greedy_weights([member[:, None] for member in members], target, SCORES["rmse"], score) == {1: 0.75, 2: 0.25}


def test_elo_is_the_bradley_terry_fit():
    wins = np.random.default_rng(0).uniform(1, 9, (4, 4))

    def loss(strength):
        return -np.sum((wins + leaderboard.PRIOR_TIES / 2) * special.log_expit(strength[:, None] - strength))

    strength = optimize.minimize(loss, np.zeros(4)).x
    assert leaderboard.elo(wins, 2) == pytest.approx(1000 + 400 / np.log(10) * (strength - strength[2]), abs=0.1)


def test_the_critical_difference_is_demsars():
    ranks = pd.DataFrame(np.random.default_rng(0).random((14, 4))).rank(axis=1)
    assert statistics.friedman(ranks)[1] == pytest.approx(1.25, abs=0.005)  # his example: 4 methods, 14 data sets


@pytest.mark.slow
def test_fifty_data_sets_and_ten_models_stay_readable(made_up, tmp_path):
    generator, models = np.random.default_rng(0), [f"m{number}" for number in range(10)]
    study = made_up(
        lambda dataset, model, fold, trial: 100 + 3 * int(model[1]) + generator.normal(),
        [f"set_{number}" for number in range(50)],
        models,
    )
    board = leaderboard.leaderboard(study)
    assert board.method.tolist() == models and board.mean_rank.tolist() == list(range(1, 11))
    assert board.win_rate.mean() == pytest.approx(0.5) and (board.elo_low <= board.elo).all()
    text = " ".join(verdict(study))
    assert len(text) < 2200 and "level" not in text and "equal" not in text
    write_report(study, tmp_path / "study")
    lines = (tmp_path / "study/scores.tex").read_text().splitlines()
    assert sum(line.startswith("set") and line.split(" & ")[2].startswith(r"\textbf") for line in lines) == 50
    assert (tmp_path / "study/critical_difference.pdf").exists() and not (tmp_path / "study/figure1.pdf").exists()


def test_studies_are_joined_where_tables_and_splits_agree(made_up, tmp_path, cli, capsys):
    made_up(lambda *_: 2.0, "abc", name="published")
    theirs = {"val_rmse": 1, "test_rmse": 1}
    made_up(
        lambda dataset, *_: theirs | ({"split_hash": "other"} if dataset == "b" else {}),
        "abd",
        ["mine", "kan"],
        name="new",
    )
    folders = [tmp_path / "published", tmp_path / "new"]
    study = open_studies(folders, reference="mine")
    assert study.datasets == ["a"] and study.models == ["kan", "mlp", "mine", "kan (new)"]
    assert "Left out of new, as the other studies lack them: 10 split(s) of b, d." in verdict(study)
    before = {path: path.read_bytes() for folder in folders for path in folder.iterdir()}
    cli("report", *folders, "--reference", "mine", "--out", tmp_path / "both")
    assert "mine beats the KAN on a" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="will not overwrite"):
        cli("report", *folders, "--out", folders[0])
    assert before == {path: path.read_bytes() for folder in folders for path in folder.iterdir()}
    made_up(lambda *_: 2.0, "xyz", name="new")
    with pytest.raises(UserError, match="share no table"):
        open_studies(folders)


def test_an_unknown_metric_is_refused(made_up):
    with pytest.raises(UserError, match="no metric 'mse'"):
        replace(made_up(lambda *_: 1.0), metric="mse")


def test_a_model_that_lacks_some_splits_is_not_ranked_on_its_own(made_up):
    study = made_up(lambda _, model, fold, trial: (fold + 1.0) * (1.5 if model == "kan" else 1))
    study = replace(study, runs=study.runs[(study.runs.model == "mlp") | (study.runs.fold < 2)])
    assert study.errors("a").mean().idxmin() == "kan" and list(statistics.ranking(study, "a").index) == ["mlp"]
    assert "Not ranked on a, for lack of some splits: the KAN." in verdict(study)


def test_the_report_is_ready_for_a_paper(made_up, tmp_path):
    study = made_up(lambda _, model, fold, trial: fold + (1.0 if model == "kan" else 2.0), datasets="abc")
    page = write_report(study, tmp_path / "study").read_text()
    table = (tmp_path / "study/scores.tex").read_text()
    assert r"\textbf{3 $\pm$ 1.6}" in table and r"\toprule" in table and r"\hline" not in table
    assert len(list((tmp_path / "study").glob("*.pdf"))) == page.count("<img ") > 4


@given(st.lists(st.integers(-500, 500), min_size=6, max_size=30, unique_by=abs).filter(all))
def test_the_pooled_interval_holds_what_wilcoxons_test_would_not_reject(steps):
    logs = np.array(steps) / 1000 + np.random.default_rng(0).uniform(0, 1e-5, len(steps))
    pooled = pooling.pool(np.exp(logs))

    def p(centre):
        return stats.wilcoxon(logs - centre, method="exact").pvalue

    low, high = np.log([pooled.low, pooled.high])
    assert pooled.p == pytest.approx(p(0)) and pooled.low <= pooled.ratio <= pooled.high
    assert p(low - 1e-11) <= 0.05 < p(low + 1e-11) and p(high + 1e-11) <= 0.05 < p(high - 1e-11)


def test_one_perfect_score_does_not_decide_the_pooled_ratio(made_up):
    study = made_up(lambda dataset, model, fold, trial: (fold + 1.0) * (dataset != "a" or model == "kan"), "abcdefgh")
    assert pooling.error_ratios(study, "mlp")["a"] > 10 and pooling.against_each(study).ratio["mlp"] == 1


@pytest.mark.parametrize(
    ("shift", "noise", "finding"), [(1, 0.001, "equal within 1%"), (1, 0.5, "too few data to say"), (0.9, 0.01, "")]
)
def test_a_narrow_interval_is_told_from_a_wide_one(made_up, shift, noise, finding):
    generator = np.random.default_rng(1)
    study = made_up(lambda _, model, *__: (shift if model == "kan" else 1) * generator.lognormal(0, noise), "abcdefgh")
    assert verdict(study)[0].endswith(f": {finding or 'the KAN is better'}.")
    assert statistics.differences(study).finding["a"] == (finding or "kan is better")


def test_five_data_sets_give_no_pooled_interval():
    assert np.isnan(pooling.pool([0.5] * 5).low) and pooling.pool([0.5] * 6).high == pytest.approx(0.5)


def test_costs_are_compared_on_the_splits_that_both_models_have(made_up):
    study = made_up(lambda _, model, fold, trial: {"test_rmse": 1.0, "val_rmse": 1.0, "cpu_seconds": fold + 1.0})
    unfinished = replace(study, runs=study.runs.query("model == 'kan' or fold == 0"))
    assert pooling.cost_ratio(unfinished, "mlp", "cpu_seconds").ratio == 1


def test_subgroups_and_costs_are_pooled(made_up):
    def fields(dataset, model, fold, trial):
        error = 0.5 if model == "kan" and (dataset in "ab" or trial == 2) else 1.0
        return {"val_rmse": error, "test_rmse": error, "cpu_seconds": 3.0 if model == "kan" else 2.0}

    study = made_up(fields, "abcde", trials=range(3), subgroups={"easy": ["a", "b"], "hard": ["c", "d", "absent"]})
    assert pooling.cost_ratio(study, "mlp", "cpu_seconds").ratio == pytest.approx(1.5)
    assert pooling.by_subgroup(study, "mlp").ratio["hard"] == pytest.approx(0.5)
    table = pooling.by_subgroup(pooling.at_equal_time(study, "mlp"), "mlp")  # the KAN's last trial does not fit
    assert table.ratio[["easy", "hard"]].tolist() == pytest.approx([0.5, 1]) and table.datasets["hard"] == 2
