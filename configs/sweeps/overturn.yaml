# kanbench sweep configs/sweeps/overturn.yaml --datasets poker_dealt polish_companies_bankruptcy anneal yacht energy_efficiency shuttle
# The part of docs/study.md that gives the MLP more depth and training, on the tables where it loses by the most:
# the five worst over all folds, and shuttle, which is among them on the first.
title: Can a deeper MLP catch up?
set: {data.members: 8, data.folds: 3, data.split_seed: 1}
datasets:
  tabarena_rebuilt: {folder: tabarena}
  smooth: {folder: smooth}
  poker_dealt: {set: {data.hands: 37500}}
  shuttle:
models:
  deep_mlp:
    configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml]
    set:
      model.hidden: [96, 96, 96]
      trainer.max_epochs: 128
      trainer.callbacks:
        - class_path: kanbench.training.callbacks.KeepBest
          init_args: {patience: 25, forgive_confidence: true, together: true}
