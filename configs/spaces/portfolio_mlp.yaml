# Around recipes/bagged_mlp.yaml. Mirrors the KAN's portfolio.
portfolio:
  - {model.hidden: [256]}
  - {model.backbone.log_link: false}
  - {model.optimizer.weight_decay: 0.28}
  - {data.generated_inputs: false, data.scaling: both, data.target_means: cross_fitted}
  - {model.optimizer.lr: 0.012, model.optimizer.weight_decay: 0.18, trainer.max_epochs: 40}
  - {model.optimizer.momentum: 0.8, model.optimizer.betas: [0.9, 0.95]}
