# kanbench fit --config configs/spam.yaml
# 4,601 rows, 2 classes. Offline.
data:
  class_path: kanbench.data.datasets.Spam
