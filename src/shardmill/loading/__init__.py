"""From a view of rows to batches on a device."""
