#!/usr/bin/env bash
# How this folder was written, by the release at commit 39516cc. Later releases only read it.
set -euo pipefail
python - <<'PY'
import numpy as np, pandas as pd
generator, rows = np.random.default_rng(2), 400
shop, tariff = generator.integers(14, size=rows), generator.integers(18, size=rows)
frame = pd.DataFrame({"shop": [f"s{number}" for number in shop], "tariff": tariff * 1.5})
frame["size"] = generator.uniform(0, 9, rows).round(2)
frame["age"] = generator.integers(20, 60, rows).astype(float)
frame[360:] = frame[:40].to_numpy()  # the same features, with other targets
effects = 2 * generator.normal(size=14)[frame.shop.str[1:].astype(int)]
effects += 12 * generator.normal(size=18)[(frame.tariff / 1.5).astype(int)]
frame["y"] = (50 + effects + 4 * frame["size"] + generator.normal(size=rows)).round(2)
frame["label"] = pd.qcut(frame.y + generator.normal(0, 5, rows), 3, labels=["low", "mid", "high"])
frame.loc[50:350:11, "age"] = None
frame.to_csv("rows.csv", index=False)
new = frame[:30].copy()
new.loc[:2, "size"], new.loc[3, "shop"], new.loc[4, "tariff"] = [-5, 12, 30], "new", None
new.to_csv("new.csv", index=False)
PY
table=(--config table --data.path rows.csv --trainer.enable_progress_bar false --trainer.default_root_dir logs)
classes=("${table[@]}" --data.target label --data.drop "[y]")
values=("${table[@]}" --data.target y --data.drop "[label]" --data.numeric "[tariff]" --data.extrapolate true)
bag=(--config recipes/bagged --data.members 3 --data.min_batches 4 --model.hidden "[12]")

store() {  # a run, and its predictions
  local name=$1; shift
  kanbench fit "$@"
  mv logs/version_0 "$name"
  kanbench predict "$name" new.csv --out "$name/expected.csv"
}
store_network() {  # two epochs, and the result of resuming them for two more
  store "$@" --trainer.max_epochs 2
  kanbench fit --config "$1/config.yaml" --ckpt_path "$1"/checkpoints/epoch* --trainer.max_epochs 4
  mv logs/version_0/result.json "$1/resumed.json"
  rm -r logs
}
store_network bag "${values[@]}" "${bag[@]}" --model.backbone.grid_size 2
store_network rbf_bag "${classes[@]}" --config backbones/rbf --model.hidden "[2]" --data.members 2 \
  --data.target_encoding true
store_network means "${values[@]}" --data.target_means cross_fitted --model.hidden "[2]"
store trivial "${classes[@]}" --config baselines/trivial
store linear "${values[@]}" --config baselines/linear --data.members 2 --data.target_encoding true
store boosting "${classes[@]}" --config baselines/boosting --baseline.max_iter 5
store lightgbm "${values[@]}" --config baselines/lightgbm --baseline.n_estimators 5 --data.members 2
store catboost "${classes[@]}" --config baselines/catboost --baseline.iterations 5 --baseline.depth 2
store forest "${classes[@]}" --baseline kanbench.training.rivals.Estimator \
  --baseline.classifier sklearn.ensemble.RandomForestClassifier --baseline.options "{n_estimators: 3, max_depth: 3}"

cat > sweep.yaml <<'YAML'
title: A stored study
set: {trainer.max_epochs: 2, model.hidden: [1]}
grid: {data.fold: [0, 1]}
trials: 2
datasets:
  rows: {configs: [table.yaml], set: {data.path: rows.csv, data.target: "y", data.drop: [label]}}
models:
  kan: {space: {model.optimizer.lr: {log: [0.01, 0.1]}}}
  linear:
YAML
kanbench sweep sweep.yaml --out study --workers 1

python - <<'PY'  # with less effort than usual, to keep the folder small
from kanbench.cli import main
from kanbench.study import compare
compare.EFFORT, read = {1000: (2, 2, 3)}, compare.read_sweep
def small(path):
    sweep = read(path)
    for name in ("kan", "mlp"):
        sweep.models[name].set["model.hidden"] = [2]
    sweep.models["boosting"].set["baseline.max_iter"] = 3
    return sweep
compare.read_sweep = small
main("compare rows.csv --target y --drop label --out compared --workers 1".split())
PY
for model in best kan; do kanbench predict compared/$model new.csv --out expected_$model.csv; done
find . \( -name 'events.*' -o -name .lock -o -name hparams.yaml -o -name '*.pdf' \) -delete
rm -r logs .kanbench study/report.html compared/report.html
