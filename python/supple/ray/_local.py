"""A Ray instance that stays on this machine.

Left to itself, Ray finds its address by opening a socket toward a public DNS server, listens on
every interface, and asks the clouds' metadata services where it runs. Some of those habits have no
setting, so this file replaces functions inside Ray, and pyproject.toml pins Ray's version.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import ray
from ray._common import tls_utils
from ray._private import accelerators, node, ray_constants

LOOPBACK = "127.0.0.1"

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps a node on any system to the loopback address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # These would make Serve's replicas listen on every interface.
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    # On a busy machine, Serve would kill its proxy for taking 15 s to start, and then fail.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    # Ray Data would start eight processes to read the footers of Parquet files.
    "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",
}


def confine_worker() -> None:
    """Each Serve replica starts a gRPC server on every interface. This moves it to loopback."""
    add_port = tls_utils.add_port_to_grpc_server

    tls_utils.add_port_to_grpc_server = lambda server, address: add_port(server, _local(address))


def confine_serving_worker() -> None:
    """Serve's proxy has no option for the address of its gRPC port either."""
    confine_worker()  # Serve takes that function as it is imported.
    from ray.serve._private import default_impl

    default_impl.add_grpc_address = lambda server, address: server.add_insecure_port(
        _local(address)
    )


def _local(address: str) -> str:
    return f"{LOOPBACK}:{address.rpartition(':')[2]}"


@contextmanager
def local_ray(cpus: int, serves: bool = False) -> Iterator[None]:
    """Runs a new instance that schedules work for `cpus` processors."""
    hook = confine_serving_worker if serves else confine_worker
    # With a count for each kind of accelerator, Ray looks for none.
    no_accelerators = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0)
    # A worker imports its setup hook before it learns this process's search path.
    search_path = os.pathsep.join(sys.path)
    with (
        mock.patch.dict(os.environ, ENVIRONMENT, PYTHONPATH=search_path),
        # This process read the environment when it imported Ray.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # The dashboard's process starts even without a dashboard, and queries the metadata
        # services even when usage statistics are off.
        mock.patch.object(node.Node, "start_api_server"),
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=0,
            resources=no_accelerators,
            include_dashboard=False,
            runtime_env={"worker_process_setup_hook": f"{__name__}.{hook.__name__}"},
            _node_ip_address=LOOPBACK,
        ),
    ):
        yield
