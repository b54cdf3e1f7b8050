"""What a dataset holds, and how two versions differ."""
