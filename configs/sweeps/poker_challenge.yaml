# kanbench sweep configs/sweeps/poker_challenge.yaml
# An attempt to overturn the KAN's lead on poker in tuned.yaml. The others get settings picked by hand after that study,
# and more training than it allowed. The KAN is that study's choice, unchanged.
title: Can the KAN's lead on poker be overturned?
configs: [recipes/strong.yaml]
datasets: [poker_dealt]
models:
  boosting:
    set: {baseline.max_iter: 800, baseline.learning_rate: 0.25, baseline.max_leaf_nodes: 127, baseline.l2_regularization: 9}
  mlp: &mlp
    configs: [recipes/strong_mlp.yaml]
    set: &options
      trainer.max_epochs: 10
      data.scaling: standard
      model.hidden: [128, 128, 128, 128]
      model.optimizer.lr: 0.005
      model.optimizer.weight_decay: 0.0001
  mlp_40_epochs: {<<: *mlp, set: {<<: *options, trainer.max_epochs: 40}}
  kan:
    set:
      trainer.max_epochs: 10
      model.hidden: [27, 27, 27]
      model.backbone.grid_size: 12
      model.optimizer.lr: 0.00778
      model.optimizer.weight_decay: 0.018
