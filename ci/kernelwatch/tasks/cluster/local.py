"""Starts Ray on this machine alone: it listens on the loopback address, needs a secret, and contacts nobody."""

import secrets
from pathlib import Path

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, Ray then binds to 127.0.0.1 on any system, and opens no socket to find the machine's address."""
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}


def local_variables() -> dict[str, str]:
    """Ray reads them as it is imported. Without the token, any user of the machine could run code on the cluster."""
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # Ray's agents would write their titles over their environment, by which they are found and ended.
    return LOOPBACK | NO_REPORTS | secret | {"SPT_NOENV": "1"}


def start_local(folder: Path, cpus: int, gpus: int) -> str:
    """Connects this process too. Returns the address."""
    from unittest import mock

    import ray

    # Even with the dashboard and the usage reports off, their process asks the clouds' metadata servers where it is.
    # No setting keeps it from starting. A Ray that has renamed this method makes the patch fail, and nothing starts.
    with mock.patch("ray._private.node.Node.start_api_server"):
        context = ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=gpus,
            resources={"TPU": 0},  # For a TPU, Ray would ask the metadata server too.
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(folder),
        )
    return str(context.address_info["gcs_address"])
