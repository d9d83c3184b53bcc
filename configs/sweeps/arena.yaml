# kanbench sweep configs/sweeps/arena.yaml
# TabArena's protocol on its first split: bags, tuned and blended by their out-of-fold predictions.
# It needs the rivals extra, and the tables as a folder named tabarena in the data folder: see docs/datasets.md.
# With the openml extra, `--datasets tabarena_32` downloads the same tables and their official splits instead.
title: The KAN on TabArena
trials: 12
published: groups/tabarena_published.csv
published_anchor: RF (default)
published_counterparts:
  lightgbm (default): GBM (default)
  lightgbm (tuned): GBM (tuned)
  lightgbm (blended): GBM (tuned + ensemble)
  catboost: CAT (default)
notes:
  - Unless they came from OpenML, the tables were rebuilt from third-party copies, and their splits regenerated with its algorithm.
  - As in TabArena, the test split ignores duplicate rows. The members' folds respect them.
  - The trees are bags of eight, as in TabArena. The KAN and the MLP are their recipes' bags of 16.
  - CatBoost is not run on MIC, where its bag would take hours. The standing among published methods has that table.
datasets:
  rebuilt: {folder: tabarena}
  tabarena_32: {optional: true}
models:
  kan: {configs: [recipes/bagged.yaml], space: spaces/portfolio_kan.yaml}
  mlp: {configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml], space: spaces/portfolio_mlp.yaml}
  lightgbm: {set: {data.members: 8}, space: spaces/bagged_lightgbm.yaml}
  catboost: {set: {data.members: 8}, space: {}, skip: [MIC]}
