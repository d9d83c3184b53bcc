# kanbench fit --config configs/poker.yaml
# 1,025,010 rows, 10 classes.
data:
  class_path: kanbench.data.datasets.Poker
model:
  hidden: [100]
