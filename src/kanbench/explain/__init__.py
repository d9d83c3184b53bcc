"""Looking inside a trained KAN, editing it, and reading off a formula."""
