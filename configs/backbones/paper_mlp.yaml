# kanbench fit --config configs/gamma.yaml --config configs/backbones/paper_mlp.yaml
# The paper's MLP, with dropout and a SiLU on the logits.
model:
  hidden: [100]
  backbone:
    class_path: kanbench.nn.MLP
    init_args:
      dropout: 0.5
      output_silu: true
