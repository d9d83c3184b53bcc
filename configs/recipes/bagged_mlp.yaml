# kanbench fit --config configs/gamma.yaml --config configs/recipes/bagged.yaml --config configs/recipes/bagged_mlp.yaml
# Every ingredient but the splines, and what suits an MLP better: more nodes, wider gates and less weight decay.
model:
  hidden: [64, 32]
  backbone:
    class_path: kanbench.nn.GatedMLP
    init_args: {gate: 1.0, products: 0.25}
  optimizer:
    init_args: {lr: 0.028, weight_decay: 0.07}
