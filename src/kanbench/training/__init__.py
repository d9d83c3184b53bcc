"""The one way to train a network, and the files that a run leaves."""
