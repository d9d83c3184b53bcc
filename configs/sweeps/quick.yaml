# kanbench sweep configs/sweeps/quick.yaml
# A small fair study on the data sets that need no network. About a minute on two cores.
title: A quick fair study
grid:
  data.fold: [0, 1, 2, 3, 4]
widths: [3, 10]
datasets: [breast_cancer, spam, gamma, adult, shuttle]
models:
  kan:
  mlp: {match: parameters}
  boosting:
  linear: {configs: [baselines/linear.yaml], set: {baseline.penalties: [1.0]}}
  trivial:
