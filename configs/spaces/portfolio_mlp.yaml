# Around recipes/bagged_mlp.yaml. Mirrors the KAN's portfolio, and its ranges span as many decades.
portfolio:
  - {model.hidden: [192]}
  - {model.backbone.log_link: false}
  - {model.optimizer.weight_decay: 0.28}
  - {data.generated_inputs: false, data.scaling: both, data.target_means: cross_fitted}
  - {model.optimizer.lr: 0.012, model.optimizer.weight_decay: 0.18, trainer.max_epochs: 40}
  - {model.optimizer.momentum: 0.8, model.optimizer.betas: [0.9, 0.95]}
model.hidden: [[64], [128], [64, 64], [64, 32], [96, 64, 32]]
model.optimizer.lr: {log: [0.012, 0.06]}
model.optimizer.weight_decay: {log: [0.02, 0.24]}
model.backbone.gate: {log: [0.25, 2.0]}
model.backbone.products: {range: [0.0, 0.5]}
