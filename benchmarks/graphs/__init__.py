"""Message passing beside its peers: on random graphs, and in whole models."""
