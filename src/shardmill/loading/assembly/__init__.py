"""What a batch holds, and how it is made from a table's rows."""
