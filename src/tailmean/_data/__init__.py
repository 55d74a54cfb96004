"""From files to batches: scan, read, split, cache, augment."""
