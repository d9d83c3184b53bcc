# kanbench sweep configs/sweeps/quick.yaml
# kan_or_mlp.yaml in small: the offline data sets, two folds, small bags and no tuning. Under two minutes on two cores.
title: KAN or MLP, in small
set: {data.members: 2, data.folds: 2}
grid:
  data.fold: [0, 1]
datasets:
  breast_cancer:
  spam:
  gamma:
  adult:
  shuttle:
  poker_dealt: {set: {data.hands: 20000}}
models:
  kan: {configs: [recipes/bagged.yaml, recipes/light.yaml], set: &short {trainer.max_epochs: 12}}
  mlp: {configs: [recipes/bagged.yaml, recipes/light.yaml, recipes/bagged_mlp.yaml], set: *short}
  boosting: {set: {baseline.max_iter: 100}}
