"""From folders and tables to entries: a path, a label, a domain and a group for each image."""
