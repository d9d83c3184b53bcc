# kanbench fit --config configs/shuttle.yaml
# 58,000 rows, 7 classes. Offline.
data:
  class_path: kanbench.data.datasets.Shuttle
