# Around recipes/strong_mlp.yaml. The ranges of rate and decay span as many decades as the KAN's.
depth: [1, 2, 3, 4]
width: {log: [25, 250]}
model.optimizer.lr: {log: [0.0015, 0.05]}
model.optimizer.weight_decay: {log: [0.003, 0.3]}
data.scaling: [standard, quantile]
model.backbone.dropout: [0.0, 0.0, 0.1, 0.2]
