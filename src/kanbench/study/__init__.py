"""Sweeps: many ordinary runs, planned, resumed and gathered."""
