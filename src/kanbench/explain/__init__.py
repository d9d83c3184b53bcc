"""Explaining any trained model, finding a formula for it, and editing a KAN."""
