"""Plain torch modules. A backbone is any module built from a list of widths, inputs first."""

from kanbench.nn.controls import GatedEmbeddingMLP, GatedSplineMLP
from kanbench.nn.gated import GatedKAN, GatedMLP
from kanbench.nn.kan import KAN, KANLinear
from kanbench.nn.mlp import MLP
from kanbench.nn.variants import RBFKAN, ChebyshevKAN, ChebyshevLinear, RBFLinear, SplineMLP
from kanbench.nn.widths import Widths

__all__ = [
    "KAN",
    "MLP",
    "RBFKAN",
    "ChebyshevKAN",
    "ChebyshevLinear",
    "GatedEmbeddingMLP",
    "GatedKAN",
    "GatedMLP",
    "GatedSplineMLP",
    "KANLinear",
    "RBFLinear",
    "SplineMLP",
    "Widths",
]
