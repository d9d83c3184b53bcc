# kanbench fit --config configs/dry_bean.yaml
# 13,611 rows, 7 classes. Expect about 92% accuracy.
data:
  class_path: kanbench.data.datasets.DryBean
