# kanbench fit --config configs/adult.yaml
# 48,842 rows, 2 classes. Offline.
data:
  class_path: kanbench.data.datasets.Adult
