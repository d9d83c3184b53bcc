# kanbench fit --config gamma --config recipes/bagged --config recipes/bagged_spline_mlp
# A control: the KAN's first layer, and then an MLP.
model:
  name: spline_mlp
  hidden: [48, 48]
  backbone:
    class_path: kanbench.nn.GatedSplineMLP
