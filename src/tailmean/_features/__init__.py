"""From a manifest and a family to batches: the trunk's pass, its cache, and augmentation."""
