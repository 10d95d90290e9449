"""Graphs, mixing weights, gossip and its cost."""
