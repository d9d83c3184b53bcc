# Around recipes/bagged.yaml. Six trials, ordered greedily by the gain of a blend on the development tables.
portfolio:
  - {model.hidden: [96], model.backbone.grid_size: 5}
  - {model.backbone.log_link: false}
  - {model.optimizer.weight_decay: 0.8}
  - {data.generated_inputs: false, data.scaling: both, data.target_means: cross_fitted}
  - {model.optimizer.lr: 0.01, model.optimizer.weight_decay: 0.5, trainer.max_epochs: 40}
  - {model.optimizer.momentum: 0.8, model.optimizer.betas: [0.9, 0.95]}
