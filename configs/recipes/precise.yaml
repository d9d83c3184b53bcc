# kanbench fit --config table --config recipes/precise --data.path function.csv --data.target y
# Fits a noise-free function of a few variables, by L-BFGS on ever finer grids. See docs/functions.md.
data:
  init_args:
    batch_size: 1000000  # all the rows
model:
  hidden: [2]
  backbone:
    class_path: kanbench.nn.KAN
    init_args: {grid_size: 5, grid_range: [-2, 2]}
  optimizer:
    class_path: kanbench.training.precise.LBFGS
  lr_scheduler: null
trainer:
  max_epochs: 42
  enable_checkpointing: false
  callbacks:
    - class_path: kanbench.training.precise.AdditiveStart
    - class_path: kanbench.training.precise.GaussNewton
    - class_path: kanbench.explain.callbacks.GridRefinement
      init_args: {epochs: [3, 8, 16]}
    - class_path: kanbench.explain.callbacks.GridUpdate
      init_args: {epochs: [1, 3, 5, 7, 9], quantile: 0, margin: 0.1, tolerance: 1}
