"""`featcache serve`: a Prefect server, a work pool and a worker for one machine."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from featcache.children import start_child
from featcache.errors import FeatcacheError, InputError
from featcache.flows.configured import prefect_home
from featcache.flows.local import ending, local_server, new_password


@dataclass(frozen=True)
class Service:
    ui: str
    api: str
    password_file: str
    pool: str
    deployments: list[str]


def serve(port: int, pool: str, deploy: str | None, on_ready: Callable[[Service], None]) -> None:
    """Runs until it is interrupted. Runs under way then commit what they have finished."""
    file = Path(deploy).expanduser().absolute() if deploy else None
    if file and not file.is_file():
        raise InputError(
            f"--deploy {deploy}: there is no such file. Make one: featcache serve --template"
        )
    password_file = _password_file()
    password = password_file.read_text().strip()
    os.environ.setdefault("PREFECT_UI_STATIC_DIRECTORY", str(prefect_home() / "ui"))
    with local_server(password, port, full=True) as server:
        client = {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": password}
        _create_pool(pool)
        worker = start_child("featcache.flows.worker", pool, environment=client, heavy=True)
        with ending(worker):
            if file:
                _deploy(file, client)
            ui = server.url.removesuffix("/api")
            on_ready(Service(ui, server.url, str(password_file), pool, _deployments(pool)))
            while worker.poll() is None and server.process.poll() is None:
                time.sleep(0.5)
            raise FeatcacheError(
                f"Prefect's {'server' if worker.poll() is None else 'worker'} ended."
            )


def _password_file() -> Path:
    """Whoever can reach the server can run code through its worker, and loopback is open to every
    user of the machine."""
    path = prefect_home() / "featcache-password"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if not file.tell():
            file.write(new_password() + "\n")
    return path


def _create_pool(name: str) -> None:
    """Not by `prefect work-pool create`, which has the server fetch a catalogue from the web."""
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    try:
        pool = WorkPoolCreate(name=name, type="process", base_job_template=template)
    except ValueError:
        raise InputError(f"--pool {name}: Prefect does not allow that name.") from None
    with get_client(sync_client=True) as client, contextlib.suppress(ObjectAlreadyExists):
        client.create_work_pool(pool)


def _deploy(file: Path, client: dict[str, str]) -> None:
    """From the file's folder, where its runs then start."""
    done = subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all", "--prefect-file", file],
        cwd=file.parent,
        env=os.environ | client | {"PWD": str(file.parent), "COLUMNS": "500"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode:
        cause = " ".join(done.stdout.rpartition("╯")[2].split())[-600:]
        raise InputError(f"Prefect could not deploy {file}: {cause}")


def _deployments(pool: str) -> list[str]:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        return sorted(
            f"{client.read_flow(each.flow_id).name}/{each.name}"
            for each in client.read_deployments()
            if each.work_pool_name == pool
        )
