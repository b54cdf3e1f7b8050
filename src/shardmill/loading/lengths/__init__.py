"""Batching by length: buckets of rows, and pools of them where the rows are many."""
