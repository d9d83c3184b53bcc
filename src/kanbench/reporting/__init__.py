"""Results, statistics, figures and pages. Nothing here imports torch."""
