# kanbench sweep configs/sweeps/equal_size.yaml
# The part of docs/study.md that gives the MLP as many parameters, or FLOPs, as the KAN. None is tuned.
title: KAN or MLP, at equal size?
set: {data.members: 8, data.folds: 3, data.split_seed: 1}
datasets:
  tabarena_rebuilt: {folder: tabarena, subgroups: [TabArena, chose no recipe]}
  smooth: {folder: smooth, subgroups: [smooth targets, chose no recipe]}
  # As many training hands as UCI's Poker has in its training part.
  poker_dealt: {set: {data.hands: 37500}, subgroups: [the paper's, chose no recipe]}
  breast_cancer: &helped_to_choose {subgroups: [the paper's]}
  spam: *helped_to_choose
  musk: *helped_to_choose
  dry_bean: *helped_to_choose
  gamma: *helped_to_choose
  adult: *helped_to_choose
  shuttle: *helped_to_choose
  cdc_diabetes: {<<: *helped_to_choose, configs: [diabetes.yaml]}  # TabArena has another diabetes
models:
  kan: {configs: [recipes/bagged.yaml]}
  mlp_same_parameters: {configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml], match: parameters}
  mlp_same_flops: {configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml], match: flops}
