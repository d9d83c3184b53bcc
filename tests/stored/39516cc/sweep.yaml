title: A stored study
set: {trainer.max_epochs: 2, model.hidden: [1]}
grid: {data.fold: [0, 1]}
trials: 2
datasets:
  rows: {configs: [table.yaml], set: {data.path: rows.csv, data.target: "y", data.drop: [label]}}
models:
  kan: {space: {model.optimizer.lr: {log: [0.01, 0.1]}}}
  linear:
