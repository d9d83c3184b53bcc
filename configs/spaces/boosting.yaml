# Early stopping sets the number of rounds, so the limit is raised for the slower rates.
baseline.max_iter: [1000]
baseline.learning_rate: {log: [0.02, 0.3]}
baseline.max_leaf_nodes: {log: [6, 200]}
baseline.min_samples_leaf: {log: [2, 100]}
baseline.l2_regularization: {log: [0.1, 30.0]}
baseline.max_features: {range: [0.3, 1.0]}
