# kanbench fit --config configs/gamma.yaml --config configs/baselines/boosting.yaml
baseline:
  class_path: kanbench.training.baselines.Boosting
