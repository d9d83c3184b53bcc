# Around recipes/bagged.yaml. A blend gains from trials that differ, so the ranges are wide.
model.hidden: [[32], [96], [32, 32], [64, 16], [64, 32], [128, 32]]
model.optimizer.lr: {log: [0.01, 0.05]}
model.optimizer.weight_decay: {log: [0.05, 0.6]}
model.backbone.gate: {log: [0.15, 1.2]}
model.backbone.grid_size: {log: [3, 16]}
data.batch_size: [256, 512]
