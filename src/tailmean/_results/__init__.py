"""From finished jobs' logits to each method's rows. No network runs here."""
