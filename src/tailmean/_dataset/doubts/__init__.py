"""What a reading leaves unexplained: folder levels, files beside the images, and repeating keys."""
