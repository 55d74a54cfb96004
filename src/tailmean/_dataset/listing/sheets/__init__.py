"""One reader per format of table. Each gives a `Sheet`: a header, and rows of text."""
