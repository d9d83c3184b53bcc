# kanbench fit --config gamma --config recipes/bagged --config layers/chebyshev
# Chebyshev polynomials in place of the default recipe's B-splines.
model:
  name: chebyshev
  backbone:
    init_args:
      layer: kanbench.nn.ChebyshevLinear
