"""Source, table, split, encoding, batches. Modules are imported by name, so that each loads only what it needs."""
