"""What a target is. Only this package turns a model's logits into probabilities or answers."""
