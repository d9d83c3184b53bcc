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
  max_epochs: 2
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
    class_path: kanbench.nn.RBFKAN
    init_args:
      centres: 8
      span: 2.0
  hidden:
  - 2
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
  name: rbf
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
    - y
    drop_incomplete: false
    scaling: standard
    scale_only: null
    target_means: none
    target_encoding: true
    category_counts: false
    extrapolate: false
    max_categories: 100
    batch_size: 512
    min_batches: 1
    task: null
    positive: null
    numeric: null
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
    target: label
baseline: null
metrics: []
threads: 1
kernels: true
ckpt_path: null
