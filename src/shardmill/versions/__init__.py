"""Fetch or stream a published version. Training code never imports DVC."""
