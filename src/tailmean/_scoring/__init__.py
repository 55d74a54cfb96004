"""Selection, combiners, metrics and analyses: arrays in, numbers out."""
