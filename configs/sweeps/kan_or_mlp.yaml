# kanbench sweep configs/sweeps/kan_or_mlp.yaml
# The study that docs/study.md plans. It needs the rivals extra, and the folders tabarena and smooth in the data folder.
title: KAN or MLP?
trials: 4
set: {data.members: 8, data.folds: 3, data.split_seed: 1}
grid:
  data.fold: [0, 1, 2]
datasets:
  tabarena_rebuilt: {folder: tabarena, subgroups: [TabArena, chose no recipe]}
  smooth: {folder: smooth, subgroups: [smooth targets, chose no recipe]}
  # As many training hands as UCI's Poker has in its training part.
  poker_dealt: {set: {data.hands: 37500}, subgroups: [the paper's, chose no recipe]}
  breast_cancer: &helped_to_choose {subgroups: [the paper's]}
  spam: *helped_to_choose
  musk: *helped_to_choose
  dry_bean: *helped_to_choose
  gamma: *helped_to_choose
  adult: *helped_to_choose
  shuttle: *helped_to_choose
  cdc_diabetes: {<<: *helped_to_choose, configs: [diabetes.yaml]}  # TabArena has another diabetes
# Each network gets the same three further trials: one wide layer, more weight decay, and less with no log link.
models:
  kan:
    configs: [recipes/bagged.yaml]
    space:
      portfolio: &around_the_kan
        - {model.hidden: [96]}
        - {model.optimizer.weight_decay: 0.8}
        - {model.optimizer.weight_decay: 0.05, model.backbone.log_link: false}
  mlp:
    configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml]
    space:
      portfolio: &around_the_mlp
        - {model.hidden: [192]}
        - {model.optimizer.weight_decay: 0.28}
        - {model.optimizer.weight_decay: 0.018, model.backbone.log_link: false}
  mlp_embeddings:
    configs: [recipes/bagged.yaml, recipes/bagged_mlp.yaml, recipes/bagged_mlp_embeddings.yaml]
    space: {portfolio: *around_the_mlp}
  spline_mlp:
    configs: [recipes/bagged.yaml, recipes/bagged_spline_mlp.yaml]
    space: {portfolio: *around_the_kan}
  lightgbm: {space: spaces/bagged_lightgbm.yaml}
