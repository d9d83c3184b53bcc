# kanbench fit --config configs/musk.yaml
# 6,598 rows, 2 classes, split by molecule. Expect little more than the majority class gets.
data:
  class_path: kanbench.data.datasets.Musk
