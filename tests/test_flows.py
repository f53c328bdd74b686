"""Real Prefect servers, on loopback, with a database of their own."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest

from tests.making import FEATCACHE, cli_json
from tests.processes import all_end, wait_for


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
    listening = {c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"}
    ((host, port),) = listening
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
        "select t.name, t.state_type, t.task_inputs from task_run t "
        "join flow_run f on t.flow_run_id = f.id "
        "where f.parameters like '%demo_clips%' and f.state_type = 'COMPLETED' "
        "order by t.start_time",
    )
    assert [(name.rpartition("-")[0], state) for name, state, _ in tasks] == [
        ("clip, whisper", "COMPLETED"),
        ("clip_speech", "COMPLETED"),
    ]
    assert json.loads(tasks[1][2])["wait_for"]


def test_a_server_configured_in_a_profile_gets_the_run_and_its_failures(
    environment, clips, store, tiny_clip
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    server = psutil.Popen([*start, "--no-ui"], env=environment, stdout=subprocess.DEVNULL)
    profile = store.with_name("profiles.toml")
    profile.write_text(
        f'active = "a"\n[profiles.a]\nPREFECT_API_URL = "http://127.0.0.1:{port}/api"\n'
    )
    (clips / "<b>[x](y).mp4").write_text("not a video")
    try:
        while server.poll() is None:
            with socket.socket() as attempt:
                if not attempt.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.2)
        job = [clips, "--store", store, "--features", "clip", "--set", f"clip.model={tiny_clip}"]
        configured = environment | {"PREFECT_PROFILES_PATH": str(profile)}
        summary = cli_json("extract", *job, "--max-failed", "50", env=configured)
    finally:
        for member in [*server.children(recursive=True), server]:
            member.terminate()
        server.wait()
    assert summary["features"]["clip"]["computed"] == 3
    ((table,),) = query(environment, "select data from artifact where key = 'featcache-failures'")
    assert json.loads(json.loads(table))[0]["id"] == r"\<b\>\[x\](y).mp4"
