# kanbench fit --config configs/gamma.yaml --config configs/backbones/chebyshev.yaml
# Chebyshev polynomials in place of B-splines.
model:
  name: chebyshev
  backbone:
    class_path: kanbench.nn.ChebyshevKAN
