# kanbench fit --config configs/gamma.yaml --config configs/backbones/rbf.yaml
# Gaussians in place of B-splines.
model:
  name: rbf
  backbone:
    class_path: kanbench.nn.RBFKAN
