# kanbench fit --config configs/breast_cancer.yaml
# 569 rows, 2 classes. Offline. An epoch is a single step, so ten undertrain: see recipes/strong.yaml.
data:
  class_path: kanbench.data.datasets.BreastCancer
