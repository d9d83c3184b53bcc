# kanbench fit --config configs/gamma.yaml --config configs/backbones/mlp.yaml
# A plain MLP. Ten times a KAN's width gives about as many parameters.
model:
  hidden: [100]
  backbone:
    class_path: kanbench.nn.MLP
