# kanbench fit --config configs/gamma.yaml --config configs/baselines/trivial.yaml
baseline:
  class_path: kanbench.training.baselines.Trivial
