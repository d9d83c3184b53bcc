# What `compare` runs on your file. It sets the folds, members and epochs by the table's size: see docs/your-table.md.
datasets:
  table:
models:
  kan:
    configs: [recipes/bagged.yaml]
    set: {data.extrapolate: true}
  mlp:
    configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml]
    set: {data.extrapolate: true}
  boosting:
    set:
      baseline.takes: encoded
      data.target_encoding: true
      data.max_categories: 30
      data.extrapolate: true
  linear:
  trivial:
