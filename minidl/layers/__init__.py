"""Layers: ``base`` holds the contract, and each other file one family."""
