# Around recipes/bagged_mlp.yaml. The ranges of rate, decay and gate span as many decades as the KAN's.
model.hidden: [[64], [192], [64, 64], [128, 64], [96, 64, 32], [128, 128]]
model.optimizer.lr: {log: [0.012, 0.06]}
model.optimizer.weight_decay: {log: [0.02, 0.24]}
model.backbone.gate: {log: [0.25, 2.0]}
model.backbone.dropout: [0.0, 0.0, 0.0, 0.1]
data.batch_size: [256, 512]
