# kanbench fit --config configs/gamma.yaml --config configs/recipes/bagged.yaml
# The recipe behind compare and the estimators. It is the same for every table: see docs/recipe.md.
data:
  init_args:
    members: 16
    scaling: bounded
    target_means: binned
    target_encoding: true
    category_counts: true
    generated_inputs: true
    select_numbers: true
    max_categories: 128
    min_batches: 20
model:
  hidden: [48, 16]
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
      init_args: {patience: 5, forgive_confidence: true, together: true}
