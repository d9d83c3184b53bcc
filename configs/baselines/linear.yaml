# kanbench fit --config configs/gamma.yaml --config configs/baselines/linear.yaml
baseline:
  class_path: kanbench.training.baselines.Linear
