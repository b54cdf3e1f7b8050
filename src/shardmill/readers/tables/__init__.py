"""What the table and sequence readers share: layouts, cells, numbers, times and gaps."""
