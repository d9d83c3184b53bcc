# kanbench sweep configs/sweeps/fair.yaml
# The paper's optimiser, epochs and widths, on leak-free folds, with a plain MLP and the width chosen on validation rows.
title: The fair protocol
metric: accuracy
grid:
  data.split_seed, seed_everything: [0, 1, 2]
  data.fold: [0, 1, 2, 3, 4]
widths: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
datasets:
  breast_cancer:
  spam:
  # Three molecules hold 45% of Musk's rows, so reshuffled folds barely differ.
  musk: &one_round {grid: {"data.split_seed, seed_everything": [0]}}
  dry_bean:
  gamma:
  adult:
  shuttle:
  diabetes: *one_round
  poker: &poker {<<: *one_round, widths: [10, 20, 30, 40, 50, 60, 70, 80, 90, 100]}
  poker_dealt: {<<: *poker, optional: true}
models:
  kan:
  mlp: {width_factor: 10}
  boosting:
  linear:
  trivial:
