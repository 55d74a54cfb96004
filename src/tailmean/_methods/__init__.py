"""The table of methods, and the plan of jobs that follows from it."""
