# kanbench fit --config configs/gamma.yaml --config configs/recipes/strong.yaml
# One plain KAN, the same for every table. It is behind the strong and tuned studies, and can be pruned and edited.
data:
  init_args:
    scaling: quantile
    target_means: cross_fitted
    min_batches: 32
model:
  hidden: [32]
  optimizer:
    class_path: kanbench.training.optim.AdamW
    init_args: {lr: 0.03, weight_decay: 0.15}
  lr_scheduler:
    class_path: kanbench.training.optim.CosineDecay
trainer:
  max_epochs: 40
  callbacks:
    - class_path: kanbench.training.callbacks.KeepBest
