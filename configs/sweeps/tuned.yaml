# kanbench sweep configs/sweeps/tuned.yaml
# The paper's question, with equal tuning: 12 trials each from configs/spaces/, on leak-free folds.
title: KAN, MLP and boosting with equal tuning
configs: [recipes/strong.yaml]
trials: 12
grid:
  data.fold: [0, 1, 2, 3, 4]
datasets:
  breast_cancer:
  spam:
  musk:
  dry_bean:
  gamma:
  adult:
  shuttle:
  # On the two large sets, three of the five folds, and fewer epochs and rounds.
  diabetes:
    grid: &three_folds {data.fold: [0, 1, 2]}
    set: {trainer.max_epochs: 15}
  poker_dealt: &poker
    grid: *three_folds
    set: {trainer.max_epochs: 10}
    space: {baseline.max_iter: [300]}
  poker: {<<: *poker, optional: true}
models:
  kan:
  mlp: {configs: [recipes/strong_mlp.yaml]}
  boosting:
  linear:
  trivial:
