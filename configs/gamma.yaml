# kanbench fit --config configs/gamma.yaml
# 19,020 rows, 2 classes. Offline.
data:
  class_path: kanbench.data.datasets.Gamma
