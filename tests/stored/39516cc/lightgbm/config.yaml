seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 10
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: logs
  enable_autolog_hparams: false
  model_registry: null
model:
  class_path: null
  backbone:
    class_path: kanbench.nn.KAN
    init_args:
      grid_size: 5
      degree: 3
      grid_range:
      - -1.0
      - 1.0
      first_grid_size: null
  hidden:
  - 10
  optimizer:
    class_path: kanbench.training.optim.AdamW
    init_args:
      lr: 0.01
      betas:
      - 0.9
      - 0.999
      eps: 1.0e-08
      weight_decay: 0.0001
  lr_scheduler:
    class_path: kanbench.training.optim.ExponentialDecay
    init_args:
      gamma: 0.8
  name: null
  score_every_epoch: false
  loss: null
  lr_interval: epoch
data:
  class_path: kanbench.data.user.File
  init_args:
    split: folds
    folds: 5
    fold: 0
    split_seed: 0
    val_fraction: 0.125
    members: 2
    group_by: null
    order_by: null
    weight_by: null
    class_weight: null
    drop:
    - label
    drop_incomplete: false
    scaling: standard
    scale_only: null
    target_means: none
    target_encoding: false
    category_counts: false
    extrapolate: true
    max_categories: 100
    batch_size: 512
    min_batches: 1
    task: null
    positive: null
    numeric:
    - tariff
    categorical: null
    dates: null
    missing: null
    decimal: null
    date_format: null
    separator: null
    encoding: null
    header: null
    skip_rows: null
    sheet: null
    path: rows.csv
    target: y
baseline:
  class_path: kanbench.training.rivals.LightGBM
  init_args:
    n_estimators: 5
    learning_rate: 0.05
    num_leaves: 31
    min_child_samples: null
    reg_lambda: 1.0
    colsample_bytree: 1.0
    subsample: 1.0
    extra_trees: false
    min_data_per_group: 100
    cat_smooth: 10.0
    max_cat_to_onehot: 4
metrics: []
threads: 1
kernels: true
ckpt_path: null
