# kanbench fit --config gamma --config recipes/bagged --config layers/rbf
# Gaussians in place of the default recipe's B-splines.
model:
  name: rbf
  backbone:
    init_args:
      layer: kanbench.nn.RBFLinear
