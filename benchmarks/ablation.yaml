# What recipes.py can score by name: each row's layers of config.
default: [&bagged recipes/bagged.yaml]
mlp: [*bagged, recipes/bagged_mlp.yaml]
light: [*bagged, recipes/light.yaml]
format_2:
  - *bagged
  - {data.members: 8, data.scaling: both, data.target_means: cross_fitted, data.max_categories: 30, model.hidden: [64, 16]}
  - {data.generated_inputs: false, data.select_numbers: false}
  - trainer.callbacks: [{class_path: kanbench.training.callbacks.KeepBest, init_args: {patience: 12, forgive_confidence: true, together: false}}]
eight_members: [*bagged, {data.members: 8}]
no_generated_inputs: [*bagged, {data.generated_inputs: false}]
one_network: [*bagged, {data.members: 1}]
adamw: [*bagged, {model.optimizer: {class_path: kanbench.training.optim.AdamW, init_args: {lr: 0.03, weight_decay: 0.15}}}]
no_gates: [*bagged, {model.backbone.gate: null}]
no_products: [*bagged, {model.backbone.products: 0}]
no_log_link: [*bagged, {model.backbone.log_link: false}]
one_hidden_layer: [*bagged, {model.hidden: [64], model.backbone.grid_size: 5}]
quantiles_only: [*bagged, {data.scaling: quantile}]
no_target_encoding: [*bagged, {data.target_encoding: false, data.category_counts: false, data.target_means: none}]
no_moving_average:
  - *bagged
  - trainer.callbacks: null
  - trainer.callbacks: [{class_path: kanbench.training.callbacks.KeepBest, init_args: {patience: 5, forgive_confidence: true, together: true}}]
no_temperature_scaling:
  - *bagged
  - trainer.callbacks: [{class_path: kanbench.training.callbacks.KeepBest, init_args: {patience: 5, forgive_confidence: false, together: true}}]
strong: [recipes/strong.yaml]
leaner: [*bagged, {model.hidden: [32, 16], model.backbone.products: 0, model.backbone.log_link: false}]
