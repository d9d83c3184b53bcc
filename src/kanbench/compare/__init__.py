"""`kanbench compare`: a study of a user's table, which ends with a model to use and a page for an analyst."""
