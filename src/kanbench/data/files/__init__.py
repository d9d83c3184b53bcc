"""Reading tables as users save them."""
