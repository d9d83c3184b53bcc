# The ranges of boosting.yaml, and a share of the rows for each tree.
baseline.learning_rate: {log: [0.02, 0.3]}
baseline.num_leaves: {log: [6, 200]}
baseline.min_child_samples: {log: [2, 100]}
baseline.reg_lambda: {log: [0.1, 30.0]}
baseline.colsample_bytree: {range: [0.3, 1.0]}
baseline.subsample: {range: [0.6, 1.0]}
