# kanbench sweep configs/sweeps/strong.yaml
# One recipe for every table, against gradient boosting.
title: The strong recipe
metric: accuracy
configs: [recipes/strong.yaml]
grid:
  data.fold: [0, 1, 2, 3, 4]
widths: [8, 32]
datasets:
  breast_cancer:
  spam:
  musk:
  dry_bean:
  gamma:
  adult:
  shuttle:
  diabetes: {widths: [32]}
  # Public tables that you put in the data folder yourself: see docs/datasets.md.
  telco:
    optional: true
    configs: [table.yaml]
    set: {data.path: tables/Telco-Customer-Churn.csv, data.target: Churn}
  bank:
    optional: true
    configs: [table.yaml]
    set: {data.path: tables/bank-additional.csv, data.target: "y"}
  wine:
    optional: true
    configs: [table.yaml]
    set: {data.path: tables/winequality-white.csv, data.target: quality, data.task: regression}
models:
  kan:
  mlp: {configs: [recipes/strong_mlp.yaml], match: parameters}
  boosting:
  linear: {grid: {data.scaling: [standard, quantile]}}
  trivial:
