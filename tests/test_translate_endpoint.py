"""Through the official client, against a real server on loopback."""

import logging
import time
import traceback
from collections import Counter

import pytest

import featcache
from featcache.backbones.endpoint import Access
from featcache.errors import FeatcacheError, InputError
from tests.chat_server import ChatServer, completion, failure, shout
from tests.test_translate_table import texts, translate

KEY = "sk-test-3f9a1c"
MANY = [f"caption {n}" for n in range(40)]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with ChatServer() as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    usual = {"endpoint": server.url, "languages": "hi", "retries": 2}
    return lambda captions, **settings: translate(tmp_path, captions, **usual | settings)


def test_languages_share_one_bound_and_each_text_is_asked_for_once(run, server, tmp_path):
    server.delay_seconds = 0.02
    run(MANY * 2, languages="hi,bn", concurrency=5, describes="sound")
    assert texts(tmp_path, "bn") == [caption.upper() for caption in MANY * 2]
    assert 2 <= server.most_in_flight <= 5 and len(server.bodies) == 80
    assert {(b["model"], b["temperature"]) for b in server.bodies} == {("gpt-4o-mini", 0)}
    run(MANY, languages="hi,bn,Tamil", concurrency=20, describes="sound")
    (prompt,) = {body["messages"][0]["content"] for body in server.bodies[80:]}
    assert "describes a sound." in prompt and "from English into Tamil" in prompt
    assert len(server.bodies) == 120


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"describes": "video"},
        {"prompt": "In {language}:"},
        {"source_language": "de"},
        {"max_tokens": 9},
    ],
)
def test_what_changes_a_reply_changes_the_key(run, change):
    run(["a"])
    assert run(["a"], **change).features["translate.hi"].computed == 1


def test_each_kind_of_bad_reply_fails_alone_and_only_passing_ones_are_retried(
    run, server, tmp_path
):
    script = {
        "limited": [failure(429), failure(503), completion("fine")],
        "dropped": [None, completion("fine")],
        "once empty": [completion(""), completion('<think>hm</think>\n"fine"')],
        "refusal": [completion(None, refusal="No.")],
        "apology": [completion("I'm sorry, but I can't help with that.")],
        "filtered": [completion("par", "content_filter")],
        "blocked": [failure(400, code="content_filter")],
        "cut": [completion("par", "length")],
        "empty": [completion(None)] * 2 + [completion("late")],
        "always limited": [failure(429)] * 3 + [completion("late")],
        "page": [(200, b"<html>", {}), completion("late")],
    }
    server.answer = lambda body: script[body["messages"][-1]["content"]].pop(0)
    summary = run(list(script))
    assert [f.status for f in summary.failures] == ["unreadable"] * 5 + ["pending"] * 3
    assert "cut off at max_tokens=512" in summary.failures[4].reason
    run(list(script))
    assert texts(tmp_path, "hi") == ["fine"] * 3 + [None] * 5 + ["late"] * 3
    assert not any(script.values())


def test_retry_after_is_honoured(run, server):
    times = []

    def answer(body):
        times.append(time.monotonic())
        return shout(body) if times[1:] else failure(429, headers={"retry-after": "0.7"})

    server.answer = answer
    assert not run(["a"]).failures and times[1] - times[0] >= 0.7


def test_parameters_that_a_reasoning_model_refuses_are_given_up(run, server, tmp_path):
    def answer(body):
        for name in {"max_tokens", "temperature"} & body.keys():
            return failure(400, code="unsupported_parameter", param=name)
        return shout(body)

    server.answer = answer
    run(["a"])
    assert texts(tmp_path, "hi") == ["A"] and server.bodies[-1]["max_completion_tokens"] == 512


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (failure(401, f"Wrong key {KEY}"), "refused the key"),
        (failure(404, f"No such model for {KEY}"), "404 for the model 'gpt-4o-mini'"),
        (failure(429, KEY, code="insufficient_quota"), "answered 429"),
        (failure(307, headers={"Location": "/elsewhere"}), "answered 307"),
        (failure(500, f"Bearer {KEY}"), "failed 16 times in a row"),
    ],
)
def test_a_lasting_fault_stops_the_run_keeps_what_is_done_and_never_shows_the_key(
    run, server, tmp_path, caplog, answer, message
):
    caplog.set_level(logging.INFO)
    server.answer = lambda body: shout(body) if len(server.bodies) <= 8 else answer
    with pytest.raises(FeatcacheError, match=message) as raised:
        run(MANY, concurrency=1, retries=0)
    assert len(server.bodies) <= 24 and server.keys == {KEY}
    assert Counter(map(bool, texts(tmp_path, "hi")))[True] == 8
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert KEY not in shown and KEY.encode() not in stored


@pytest.mark.parametrize(
    "settings",
    [
        {"endpoint": f"http://me:{KEY}@127.0.0.1/v1"},
        {"endpoint": f"http://127.0.0.1/v1?key={KEY}"},
        {"endpoint": KEY},
        {"key_variable": KEY},
        {"key_variable": "FEATCACHE_NOT_SET"},
        {"api_key": KEY},
    ],
)
def test_a_secret_in_a_setting_is_refused_and_not_repeated(run, server, tmp_path, settings):
    with pytest.raises(InputError) as raised:
        run(["a"], **settings)
    assert KEY not in str(raised.value) and not (tmp_path / "store").exists()


def test_openais_key_goes_to_another_host_only_if_it_is_named(server):
    assert Access("https://elsewhere.invalid/v1", "m").key() == ""
    assert Access("https://elsewhere.invalid/v1", "m", "OPENAI_API_KEY").key() == KEY


def test_nothing_is_sent_by_a_plan_or_for_the_environment_alone(run, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(InputError, match="Say where"):
        run(["a"], endpoint=None)
    settings = {"translate.endpoint": server.url}
    assert featcache.plan(
        tmp_path / "m.jsonl", tmp_path / "s", "translate", settings=settings
    ).stages
    assert not server.bodies
