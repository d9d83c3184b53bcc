# Around recipes/bagged.yaml. Six trials, ordered greedily by the gain of a blend on the development tables.
# Any further trials are drawn.
portfolio:
  - {model.hidden: [96], model.backbone.grid_size: 5}
  - {model.backbone.log_link: false}
  - {model.optimizer.weight_decay: 0.8}
  - {data.generated_inputs: false, data.scaling: both, data.target_means: cross_fitted}
  - {model.optimizer.lr: 0.01, model.optimizer.weight_decay: 0.5, trainer.max_epochs: 40}
  - {model.optimizer.momentum: 0.8, model.optimizer.betas: [0.9, 0.95]}
model.hidden: [[32], [64], [32, 32], [48, 16], [64, 32]]
model.optimizer.lr: {log: [0.01, 0.05]}
model.optimizer.weight_decay: {log: [0.05, 0.6]}
model.backbone.gate: {log: [0.15, 1.2]}
model.backbone.grid_size: {log: [3, 16]}
