"""What training code holds: datasets, splits, partitions and clients."""
