"""The user's torchvision pipeline, run on whole batches."""
