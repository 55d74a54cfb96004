"""What changes a saved model's networks at a site. Nothing else in `_site` needs torch."""
