# kanbench fit --config gamma --config recipes/bagged --config recipes/bagged_mlp --config recipes/bagged_mlp_embeddings
# A control: the MLP, after a piecewise-linear embedding of each number.
model:
  name: mlp_embeddings
  backbone:
    class_path: kanbench.nn.GatedEmbeddingMLP
    init_args: {products: 0.25}
