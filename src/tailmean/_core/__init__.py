"""Plain values that every layer shares: recipe, manifest, job, errors."""
