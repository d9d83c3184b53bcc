# kanbench sweep configs/sweeps/paper.yaml
# The protocol of arXiv:2406.14529: 900 runs on one split, with the width chosen on the test rows.
title: The paper's protocol
metric: accuracy
choose_on: test
printed: paper_printed.csv
set: {data.split: rows, data.split_seed: 42, data.val_fraction: 0}
grid:
  seed_everything: [0, 1, 2, 3, 4]
widths: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
datasets:
  breast_cancer:
  spam:
  musk: {set: {data.group_by: null}}
  dry_bean:
  gamma:
  adult: {set: {data.drop: [education-num], data.drop_incomplete: true}}
  shuttle: {set: {data.drop: [A1, A2]}}
  diabetes: {set: {data.drop: [Education, Income], data.scale_only: [BMI]}}
  poker: &poker {widths: [10, 20, 30, 40, 50, 60, 70, 80, 90, 100]}
  poker_dealt: {<<: *poker, optional: true}
models:
  kan:
  mlp: {configs: [backbones/paper_mlp.yaml], width_factor: 10}
