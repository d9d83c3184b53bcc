# kanbench fit --config configs/gamma.yaml --config configs/baselines/lightgbm.yaml
# Needs the rivals extra.
baseline:
  class_path: kanbench.training.baselines.external.LightGBM
