"""What a build does to tables once they are read: categories, gaps and splits by time."""
