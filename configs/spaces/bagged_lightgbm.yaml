# The options that TabArena tunes, without its slowest rates, which need more rounds than the limit allows.
baseline.learning_rate: {log: [0.02, 0.1]}
baseline.num_leaves: {log: [4, 200]}
baseline.min_child_samples: {log: [1, 64]}
baseline.reg_lambda: {log: [0.1, 10.0]}
baseline.colsample_bytree: {range: [0.4, 1.0]}
baseline.subsample: {range: [0.7, 1.0]}
baseline.extra_trees: [false, true]
baseline.min_data_per_group: {log: [2, 100]}
baseline.cat_smooth: {log: [0.1, 100.0]}
baseline.max_cat_to_onehot: {log: [8, 100]}
