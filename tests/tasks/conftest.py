from web import loopback_only, site, waits  # noqa: F401
