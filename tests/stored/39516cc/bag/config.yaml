seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks:
  - class_path: kanbench.training.callbacks.MovingAverage
    init_args:
      epochs: 2.0
      every: 4
  - class_path: kanbench.training.callbacks.KeepBest
    init_args:
      patience: 12
      forgive_confidence: true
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
    class_path: kanbench.nn.GatedKAN
    init_args:
      grid_size: 2
      degree: 3
      gate: 0.6
      products: 0.5
      log_link: true
  hidden:
  - 12
  optimizer:
    class_path: kanbench.training.muon.Muon
    init_args:
      lr: 0.024
      weight_decay: 0.2
      momentum: 0.9
      betas:
      - 0.9
      - 0.999
  lr_scheduler:
    class_path: kanbench.training.optim.CosineDecay
    init_args:
      T_max: null
      eta_min: 0.0
      warmup: 0.05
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
    members: 3
    group_by: null
    order_by: null
    weight_by: null
    class_weight: null
    drop:
    - label
    drop_incomplete: false
    scaling: both
    scale_only: null
    target_means: cross_fitted
    target_encoding: true
    category_counts: true
    extrapolate: true
    max_categories: 30
    batch_size: 512
    min_batches: 4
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
baseline: null
metrics: []
threads: 1
kernels: true
ckpt_path: null
