"""What is worth saying about a data set, as a list of problems."""
