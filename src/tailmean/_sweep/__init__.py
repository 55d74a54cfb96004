"""From a recipe to jobs, and from finished jobs to results."""
