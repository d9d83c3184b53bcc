# kanbench fit --config table --config recipes/precise --config recipes/precise_float64 --data.path function.csv --data.target y
# Laid over recipes/precise.yaml: a longer fit in double precision, to about six digits.
model:
  optimizer:
    init_args: {damping: 100}
trainer:
  precision: 64-true
  max_epochs: 120
  callbacks:
    - class_path: kanbench.training.precise.GaussNewton
      init_args: {smoothness: 1.0e-5}
    - class_path: kanbench.explain.callbacks.GridRefinement
      init_args: {epochs: [6, 20, 60]}
    - class_path: kanbench.explain.callbacks.GridUpdate
      init_args: {epochs: [1, 3, 5, 7, 9, 12, 20], quantile: 0, margin: 0.1, tolerance: 1}
