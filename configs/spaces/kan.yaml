# Around recipes/strong.yaml. An edge has ten weights, so the widths give about the sizes of the MLP's space.
depth: [1, 2, 3]
width: {log: [8, 80]}
model.optimizer.lr: {log: [0.003, 0.1]}
model.optimizer.weight_decay: {log: [0.01, 1.0]}
data.scaling: [standard, quantile]
model.backbone.grid_size: [3, 5, 8, 12]
