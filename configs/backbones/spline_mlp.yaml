# kanbench fit --config configs/gamma.yaml --config configs/backbones/spline_mlp.yaml
# The control: splines in the first layer only, then an ordinary MLP.
model:
  name: spline_mlp
  backbone:
    class_path: kanbench.nn.SplineMLP
