# kanbench fit --config configs/table.yaml --config configs/recipes/strong.yaml --data.path my.csv --data.target price
# Your own file. `kanbench fit --data.help kanbench.data.user.File` lists its options.
data:
  class_path: kanbench.data.user.File
model:
  lr_scheduler:
    class_path: kanbench.training.optim.LateDecay
