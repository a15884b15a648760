"""The nodes, one family of layers a file."""
