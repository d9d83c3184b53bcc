#!/usr/bin/env bash
# How this folder was written, by the release at commit e2f9382. Later releases only read it.
set -euo pipefail
python - <<'PY'
import numpy as np, pandas as pd
generator = np.random.default_rng(1)
frame = pd.DataFrame({"Δt": generator.normal(size=120).round(3), "size": generator.uniform(0, 9, 120).round(2)})
frame["kind"] = generator.choice(["a", "b", "c"], 120)
frame["y"] = (3 * frame["Δt"] + frame["size"] + 4 * (frame.kind == "b") + generator.normal(size=120)).round(2)
frame["label"] = pd.qcut(frame.y, 3, labels=["low", "mid", "high"])
frame.loc[::11, "size"] = None
frame.to_csv("rows.csv", index=False)
PY
table=(--config table --data.path rows.csv --trainer.enable_progress_bar false)
classes=("${table[@]}" --data.target label --data.drop "[y]" --data.batch_size 32)
values=("${table[@]}" --data.target y --data.drop "[label]")
edits='[{class_path: kanbench.explain.callbacks.GridRefinement, init_args: {epochs: [0]}},
        {class_path: kanbench.explain.callbacks.Pruning, init_args: {epoch: 1, nodes: 0.3, tolerance: 1}}]'

store() {  # two epochs, their predictions, and the result of resuming them for two more
  local name=$1; shift
  kanbench fit "$@" --trainer.max_epochs 2 --trainer.default_root_dir logs
  mv logs/version_0 "$name"
  kanbench predict "$name" rows.csv --out "$name/expected.csv"
  kanbench fit --config "$name/config.yaml" --ckpt_path "$name"/checkpoints/epoch* --trainer.max_epochs 4
  mv logs/version_0/result.json "$name/resumed.json"
  rm -r logs
}
store recipe "${values[@]}" --config recipes/strong --model.hidden "[2]"
store mlp "${classes[@]}" --config backbones/paper_mlp --model.hidden "[8]"
store pruned "${classes[@]}" --model.hidden "[3]" --trainer.callbacks "$edits"
kanbench fit "${classes[@]}" --config baselines/boosting --trainer.default_root_dir logs
mv logs/version_0 boosting

cat > sweep.yaml <<'YAML'
title: A stored study
set: {trainer.max_epochs: 2}
grid: {data.fold: [0, 1]}
widths: [1]
datasets:
  rows: {configs: [table.yaml], set: {data.path: rows.csv, data.target: label, data.drop: ["y"]}}
models: [kan, linear]
YAML
kanbench sweep sweep.yaml --out study --workers 1
find . \( -name 'events.*' -o -name .lock -o -name hparams.yaml -o -name '*.pdf' \) -delete
rmdir logs
