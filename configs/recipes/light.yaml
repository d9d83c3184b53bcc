# kanbench fit --config gamma --config recipes/bagged --config recipes/light
# The default recipe in under half the time, for a little more error: see docs/recipe.md.
data:
  init_args: {members: 8, min_batches: 14}
model:
  hidden: [24]
  backbone:
    init_args: {grid_size: 5}
trainer:
  callbacks:
    - class_path: kanbench.training.callbacks.KeepBest
      init_args: {patience: 3, forgive_confidence: true, together: true}
