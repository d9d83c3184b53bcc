# kanbench fit --config configs/diabetes.yaml
# 253,680 rows, 2 classes. Always answering "no" scores 86%, so look at AUROC.
data:
  class_path: kanbench.data.datasets.Diabetes
