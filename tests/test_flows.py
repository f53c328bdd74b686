"""Real Prefect servers, on loopback, with a database of their own."""

import contextlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from prefect.client.base import PrefectHttpxSyncClient

import featcache
from tests.making import FEATCACHE, cli_json, write_video
from tests.processes import all_end, listening, wait_for


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    inherited = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    return inherited | {"PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}


def query(environment, sql):
    with contextlib.closing(
        sqlite3.connect(f"{environment['PREFECT_HOME']}/prefect.db")
    ) as database:
        return database.execute(sql).fetchall()


def test_the_embedded_server_is_private_and_ends_with_a_killed_run(
    environment, clips, store, tiny_clip
):
    command = [*FEATCACHE, "extract", clips, "--store", store, "--features", "clip", "--prefect"]
    child = psutil.Popen([*command, "--set", f"clip.model={tiny_clip}"], env=environment)
    wait_for(lambda: len(child.children()) > 1, child)
    family = child.children()
    ((host, port),) = listening(family)
    with socket.create_connection((host, port)) as connection:
        connection.sendall(b"POST /api/flow_runs/filter HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert (host, connection.recv(100).split()[1]) == ("127.0.0.1", b"401")
    child.kill()
    child.wait()
    assert all_end(family)


def test_the_demo_runs_through_a_flow_answers_both_queries_and_reruns_for_nothing(environment):
    demo = cli_json("demo", env=environment)
    assert [each["computed"] for each in demo["first_run"]["features"].values()] == [5, 2, 2]
    assert [each["computed"] for each in demo["second_run"]["features"].values()] == [0, 0, 0]
    assert demo["picture_search"]["hits"][0]["id"] == "flower.webm"
    assert demo["speech_search"]["hits"][0]["id"] == "friday.mp4"
    tasks = query(
        environment,
        "select t.name, t.state_type, t.task_inputs, t.id from task_run t "
        "join flow_run f on t.flow_run_id = f.id "
        "where f.parameters like '%demo_clips%' and f.state_type = 'COMPLETED' "
        "order by t.start_time",
    )
    assert [(name, state) for name, state, _, _ in tasks] == [
        ("plan", "COMPLETED"),
        ("clip, whisper", "COMPLETED"),
        ("clip_speech", "COMPLETED"),
    ]
    waited = [[each["id"] for each in json.loads(task[2])["wait_for"]] for task in tasks[1:]]
    assert waited == [[tasks[0][3]], [tasks[1][3]]]


@pytest.fixture(scope="module")
def served(environment, tmp_path_factory):
    """`featcache serve` with our prefect.yaml, edited as an operator would."""
    folder = tmp_path_factory.mktemp("corpus")
    shutil.copy(Path(__file__).with_name("worker_features.py"), folder / "mine.py")
    text = (Path(__file__).parents[1] / "prefect.yaml").read_text()
    edited = text.replace("[clip, whisper]", "[mine:Colour]").replace("0 2 * * *", "0 0 29 2 *")
    (folder / "prefect.yaml").write_text(edited.replace("0 12 * * 0", "0 0 29 2 *"))
    quick = {"PREFECT_WORKER_QUERY_SECONDS": "0.5", "PREFECT_UI_ENABLED": "false"}
    quick |= {"PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1"}
    command = [*FEATCACHE, "serve", "--port", "0", "--deploy", folder / "prefect.yaml", "--json"]
    child = psutil.Popen(command, env=environment | quick, stdout=subprocess.PIPE)
    try:
        service = json.loads(child.stdout.readline())
        password = Path(service["password_file"]).read_text().strip()
        # While its database is busy the server answers 503, and Prefect's client asks again.
        auth = tuple(password.split(":"))
        with PrefectHttpxSyncClient(base_url=service["api"], auth=auth, timeout=60) as api:
            yield SimpleNamespace(
                folder=folder,
                child=child,
                api=api,
                password=password,
                **{key: service[key] for key in ("deployments", "password_file")},
            )
    finally:
        family = child.children(recursive=True)
        child.kill()
        child.wait()
    assert all_end(family)


def artifact(served, key):
    data = served.api.get(f"/artifacts/featcache-{key}/latest").json()["data"]
    return json.loads(data) if isinstance(data, str) else data


def test_serve_is_private_and_deploys_the_four_flows(served):
    assert [name.partition("/")[2] for name in served.deployments] == [
        "experiment",
        "nightly",
        "weekly",
        "rebuild",
    ]
    family = [served.child, *served.child.children(recursive=True)]
    assert listening(family) == {("127.0.0.1", served.api.base_url.port)}
    with pytest.raises(httpx.HTTPStatusError, match="401 Unauthorized"):
        served.api.post("/flow_runs/filter", auth=None)
    assert os.stat(served.password_file).st_mode & 0o077 == 0


def scheduled_run(api, deployment):
    """Makes the deployment due, and waits for that run to end."""
    deadline, due, runs = time.monotonic() + 180, datetime.now(UTC), []
    while not runs or runs[0]["state_type"] not in ("COMPLETED", "FAILED", "CRASHED"):
        assert time.monotonic() < deadline
        if not runs and due <= datetime.now(UTC):  # a scheduler that comes late skips that time
            due = datetime.now(UTC) + timedelta(seconds=8)
            daily = {"schedule": {"interval": 86400, "anchor_date": due.isoformat()}}
            api.patch(f"/deployments/{deployment}", json={"schedules": [daily | {"active": True}]})
        time.sleep(0.3)
        today = {"expected_start_time": {"before_": (due + timedelta(hours=1)).isoformat()}}
        wanted = {"deployments": {"id": {"any_": [deployment]}}, "flow_runs": today}
        runs = api.post("/flow_runs/filter", json=wanted).json()
    return runs[0]


def test_a_scheduled_run_picks_up_only_the_new_files(served, monkeypatch):
    monkeypatch.chdir(served.folder)
    for seed in range(3):
        write_video(Path(f"clips/{seed}.mp4"), seed)
    featcache.extract("clips", "store", "mine:Colour")
    write_video(Path("clips/new.mp4"), 9)
    Path("clips/<b>[x](y).mp4").write_text("not a video")
    nightly = served.api.get("/deployments/name/featcache-extract/nightly").json()["id"]
    run = scheduled_run(served.api, nightly)
    assert run["auto_scheduled"] and "1 of 5 items failed" in run["state"]["message"]
    counts = {"feature": "Colour", "computed": 1, "cached": 3, "absent": 0, "failed": 1}
    assert artifact(served, "summary") == [counts]
    assert artifact(served, "failures")[0]["id"] == "<b>[x](y).mp4"
    assert "new.mp4" in featcache.open("store")["Colour"]


FLOWS = """
import featcache, pathlib, pytest
from featcache.flows.maintain import maintain_flow

featcache.extract("list.csv", "texts", "mine:length")
featcache.rebuild("texts", settings={"length.offset": 1})
maintain_flow("texts", grace_seconds=0)
key = featcache.open("texts")["length"].spec.key
(values,) = pathlib.Path("texts/features", key).glob("seg/*/values/c*")
values.write_bytes(b"?" + values.read_bytes()[1:])
with pytest.raises(featcache.StoreError, match="has damage"):
    maintain_flow("texts")
assert featcache.rebuild("texts").features["length"].computed == 1
"""


def test_a_server_configured_in_a_profile_gets_rebuilds_and_maintenance(served, environment):
    (served.folder / "list.csv").write_text("id,caption\na,x\nb,xx\n")
    profile = served.folder / "profiles.toml"
    profile.write_text(
        f'active = "a"\n[profiles.a]\nPREFECT_API_URL = "{served.api.base_url}"\n'
        f'PREFECT_API_AUTH_STRING = "{served.password}"\n'
    )
    configured = environment | {"PREFECT_PROFILES_PATH": str(profile)}
    subprocess.run([sys.executable, "-c", FLOWS], cwd=served.folder, env=configured, check=True)
    assert query(
        environment,
        "select flow.name, state_type from flow_run join flow on flow.id = flow_id "
        "where parameters like '%\"texts\"%' order by start_time",
    ) == [
        ("featcache-extract", "COMPLETED"),
        ("featcache-rebuild", "COMPLETED"),
        ("featcache-maintain", "COMPLETED"),
        ("featcache-maintain", "FAILED"),
        ("featcache-rebuild", "COMPLETED"),
    ]
    assert artifact(served, "damage")[0]["rows"] == 1
    assert ("length: 2 of 2",) in query(environment, "select description from artifact")


EXPERIMENT = """
import json, sys
from featcache.flows.experiment import experiment_flow

own = {"sound": False, "speech": False, "vision_blocks": 1, "epochs": 1}
result = experiment_flow("pairs/m.csv", "study", "save", None, {"clip.model": sys.argv[1]}, own)
print(json.dumps(result))
"""


def test_the_experiment_flow_extracts_what_it_needs_trains_and_evaluates(
    served, environment, tiny_clip
):
    for seed in range(7):
        write_video(served.folder / f"pairs/{seed}.mp4", seed, frames=4)
    rows = "".join(f"{n},clip {n},{'test' if n < 2 else 'train'}\n" for n in range(7))
    (served.folder / "pairs/m.csv").write_text(f"id,caption,split\n{rows}")
    client = {
        "PREFECT_API_URL": str(served.api.base_url),
        "PREFECT_API_AUTH_STRING": served.password,
    }
    command = [sys.executable, "-c", EXPERIMENT, tiny_clip]
    printed = subprocess.check_output(command, cwd=served.folder, env=environment | client)
    result = json.loads(printed.splitlines()[-1])
    assert set(result["extraction"]["features"]) == {"clip", "clip_text"}
    assert (result["training"]["steps"], result["evaluation"]["gallery"]) == (1, 2)
    assert (served.folder / "runs/save/best.safetensors").exists()
    assert artifact(served, "evaluation")[0]["t2v R@5"] == 100
    assert [row["epoch"] for row in artifact(served, "training")] == [0, 1]
