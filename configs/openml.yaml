# kanbench fit --config configs/openml.yaml --data.task_id 363614
# An OpenML task, with its official splits. Needs the openml extra.
data:
  class_path: kanbench.data.benchmarks.OpenML
