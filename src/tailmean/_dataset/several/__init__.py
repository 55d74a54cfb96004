"""Several labels for an image: how they are read, named and counted."""
