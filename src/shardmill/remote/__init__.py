"""Objects in buckets and on web servers: reading, listing, credentials and retries."""
