"""Fetch a published version. DVC runs in another process, so training code never imports it."""
