from buckets import no_credentials  # noqa: F401
from web import loopback_only, waits  # noqa: F401
