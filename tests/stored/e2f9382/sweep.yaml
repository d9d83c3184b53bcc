title: A stored study
set: {trainer.max_epochs: 2}
grid: {data.fold: [0, 1]}
widths: [1]
datasets:
  rows: {configs: [table.yaml], set: {data.path: rows.csv, data.target: label, data.drop: ["y"]}}
models: [kan, linear]
