# kanbench fit --config configs/gamma.yaml --config configs/recipes/strong.yaml --config configs/recipes/strong_mlp.yaml
# What suits an MLP better: a second hidden layer, and less weight decay.
model:
  hidden: [64, 64]
  backbone:
    class_path: kanbench.nn.MLP
  optimizer:
    init_args: {weight_decay: 0.03}
