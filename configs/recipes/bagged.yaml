# kanbench fit --config configs/gamma.yaml --config configs/recipes/bagged.yaml
# The recipe behind compare and the estimators. It is the same for every table: see docs/recipe.md.
data:
  init_args:
    members: 8
    scaling: both
    target_means: cross_fitted
    target_encoding: true
    category_counts: true
    max_categories: 30
    min_batches: 20
model:
  hidden: [64, 16]
  backbone:
    class_path: kanbench.nn.GatedKAN
    init_args: {grid_size: 8, gate: 0.6, products: 0.5, log_link: true}
  optimizer:
    class_path: kanbench.training.muon.Muon
    init_args: {lr: 0.024, weight_decay: 0.2}
  lr_scheduler:
    class_path: kanbench.training.optim.CosineDecay
    init_args: {warmup: 0.05}
trainer:
  max_epochs: 64
  callbacks:
    - class_path: kanbench.training.callbacks.MovingAverage
    - class_path: kanbench.training.callbacks.KeepBest
      init_args: {patience: 12, forgive_confidence: true}
