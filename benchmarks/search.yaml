# What search.py can run. Bags of eight halve its cost.
mlp:
  configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml, {data.members: 8}]
  draws: 9
  space:
    model.hidden: [[128, 64], [64, 32], [256], [96, 64, 32]]
    model.optimizer.lr: [0.028, 0.014, 0.05]
    model.optimizer.weight_decay: [0.07, 0.02, 0.25]
    model.optimizer.momentum: [0.9, 0.8]
    model.backbone.gate: [1.0, 0.5, 2.0]
    model.backbone.dropout: [0.0, 0.1]
    model.backbone.products: [0.5, 0.25]
    data.min_batches: [20, 40]
# What saves the KAN time, and whether its doubtful ingredients pay.
kan:
  configs: [recipes/bagged.yaml, {data.members: 8}]
  draws: 9
  space:
    model.hidden: [[48, 16], [32, 12], [48], [24]]
    model.backbone.grid_size: [8, 5]
    model.backbone.products: [0.5, 0.0]
    model.backbone.log_link: [true, false]
    model.optimizer.lr: [0.024, 0.04]
    data.min_batches: [20, 10]
    data.batch_size: [512, 1024]
    trainer.max_epochs: [64, 24]
    trainer.callbacks:
      - [{class_path: kanbench.training.callbacks.KeepBest, init_args: {patience: 5, forgive_confidence: true, together: true}}]
      - [{class_path: kanbench.training.callbacks.KeepBest, init_args: {patience: 2, forgive_confidence: true, together: true}}]
spline_mlp:
  configs: [recipes/bagged.yaml, recipes/bagged_spline_mlp.yaml, {data.members: 8}]
  draws: 3
  space:
    model.hidden: [[48, 16], [48, 48]]
    model.optimizer.weight_decay: [0.2, 0.07]
mlp_embeddings:
  configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml, recipes/bagged_mlp_embeddings.yaml, {data.members: 8}]
  draws: 3
  space:
    model.backbone.size: [4, 8]
    model.backbone.bins: [8, 24]
    model.optimizer.weight_decay: [0.07, 0.25]
