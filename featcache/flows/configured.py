"""Whether the user has pointed Prefect at an API, found out without importing it if possible."""

import os
from pathlib import Path


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser().absolute()


def api_is_configured() -> bool:
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    home = prefect_home()
    markers = {
        os.environ.get("PREFECT_PROFILES_PATH", str(home / "profiles.toml")): b"PREFECT_API_URL",
        ".env": b"PREFECT_API_URL",
        "prefect.toml": b"url",
        "pyproject.toml": b"tool.prefect",
    }
    readable = (file for file in markers if os.path.isfile(file) and os.access(file, os.R_OK))
    if not any(markers[file] in Path(file).read_bytes() for file in readable):
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)
