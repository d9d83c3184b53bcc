# kanbench fit --config configs/gamma.yaml --config configs/backbones/kan.yaml
# Cubic B-splines on every edge. This is the default backbone.
model:
  backbone:
    class_path: kanbench.nn.KAN
