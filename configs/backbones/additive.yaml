# kanbench fit --config configs/gamma.yaml --config configs/backbones/additive.yaml
# A KAN with no hidden layer: one curve for each input, which explain shows exactly.
model:
  name: additive
  hidden: []
  backbone:
    class_path: kanbench.nn.KAN
