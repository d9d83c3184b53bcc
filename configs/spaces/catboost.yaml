# The ranges of boosting.yaml, for trees that are symmetric.
baseline.learning_rate: {log: [0.02, 0.3]}
baseline.depth: {range: [4, 8]}
baseline.l2_leaf_reg: {log: [0.1, 30.0]}
baseline.random_strength: {log: [0.1, 10.0]}
baseline.rsm: {range: [0.3, 1.0]}
baseline.one_hot_max_size: [2, 10, 100]
