# kanbench sweep configs/sweeps/backbones.yaml
# Does a KAN's lead come from its first layer alone? Five backbones at equal parameters, under the fair protocol.
title: Backbones at equal parameters
metric: accuracy
grid:
  data.fold: [0, 1, 2, 3, 4]
datasets:
  gamma: {widths: [5, 10], grid: {"data.split_seed, seed_everything": [0, 1, 2]}}
  poker_dealt: {widths: [50], set: {data.hands: 300000}}
models:
  kan:
  mlp: {match: parameters}
  spline_mlp: {match: parameters}
  rbf: {match: parameters}
  chebyshev: {match: parameters}
  trivial:
