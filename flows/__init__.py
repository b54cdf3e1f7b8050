"""Prefect flows and schedules. Import this before Prefect, which reads its settings once."""

import os

if "PREFECT_SERVER_ANALYTICS_ENABLED" not in os.environ:
    os.environ.setdefault("DO_NOT_TRACK", "1")
# For a flow that is called from Python. Prefect's own 20 s are too few on a busy machine.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")


def no_analytics() -> None:
    """Switch them off in the servers that this process starts, unless the user has chosen."""
    from prefect.settings import get_current_settings

    if "analytics_enabled" not in get_current_settings().server.model_fields_set:
        os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
