"""Asking an OpenAI-compatible endpoint, a bounded number of requests at a time.

The key is read from the environment when it is needed, and goes nowhere but into a request.
"""

import importlib.util
import os
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from featcache.errors import FeatcacheError, InputError

Chat = Sequence[Mapping[str, Any]]

_OPENAI, _USUAL_VARIABLE = "https://api.openai.com/v1", "OPENAI_API_KEY"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MIN_FAULTS_TO_STOP = 16  # in a row
_FILTERED = ("content_filter", "content_policy_violation", "invalid_prompt")


def checked_url(url: str) -> str:
    """`openai` stands for OpenAI's own. An error never repeats the URL, which may hold a secret."""
    url = _OPENAI if url.strip().lower() == "openai" else url.strip()
    if re.search("[@?#]", url):
        raise ValueError(
            "The URL must hold no user, password or query, because it is stored. "
            "Put the key in an environment variable"
        )
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in url:
        raise ValueError("Give a URL such as http://localhost:8000/v1, or openai")
    return url.rstrip("/").removesuffix("/chat/completions")


def checked_variable(name: str) -> str:
    if not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
        raise ValueError("Give the name of an environment variable, in capitals, and never the key")
    return name


class Access(NamedTuple):
    """All that it takes to reach a model. It holds no secret."""

    url: str
    model: str
    key_variable: str | None = None
    concurrency: int = 16
    retries: int = 6
    timeout_seconds: float = 120

    def key(self) -> str:
        """Unless a variable is named, OpenAI's key goes only where it is meant to."""
        meant = (_OPENAI, os.environ.get("OPENAI_BASE_URL", "").rstrip("/"))
        usual = self.url in meant or urlsplit(self.url).hostname in _LOOPBACK
        variable = self.key_variable or (_USUAL_VARIABLE if usual else "")
        key = os.environ.get(variable, "").strip()
        if not key and self.key_variable:  # not echoed, in case it is the key itself
            raise InputError("The environment variable that key_variable names is not set.")
        if not key and self.url == _OPENAI:
            raise InputError(f"{self.url} needs a key. Set {_USUAL_VARIABLE}.")
        if not re.fullmatch("[!-~]*", key):
            raise InputError(f"{variable} holds a space or another character that no key has.")
        return key

    def check(self) -> None:
        if importlib.util.find_spec("openai") is None:
            raise InputError("An endpoint needs its client: pip install openai")
        self.key()


class Reply(NamedTuple):
    text: str = ""  # whole, and empty if there is a fault
    fault: str | None = None
    passing: bool = False  # another try may do better


class Endpoint:
    """A fault of one request is a `Reply`. One that no request would escape is raised."""

    @classmethod
    def shared(cls, access: Access) -> "Endpoint":
        """One for all who use it at the same time, so that they share its bound."""
        identity = access, access.key()
        endpoint = _open.get(identity)
        if endpoint is None or endpoint._stopped:
            endpoint = _open[identity] = cls(access)
        return endpoint

    def __init__(self, access: Access) -> None:
        access.check()
        import openai

        self._access, self._key = access, access.key()
        self._client = openai.OpenAI(
            base_url=access.url,
            api_key=self._key or "none",
            max_retries=access.retries,  # with backoff, or as Retry-After says
            timeout=access.timeout_seconds,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        weakref.finalize(self, self._client.close)
        self._pool, self._lock = ThreadPoolExecutor(access.concurrency), threading.Lock()
        self._unsupported: set[str] = set()
        self._faults_in_a_row, self._stopped = 0, ""

    def ask_all(self, chats: Sequence[Chat], max_tokens: int) -> list[Reply]:
        """Greedy replies, in order. Any number of threads may call it."""
        replies = list(self._pool.map(lambda chat: self._ask(chat, max_tokens), chats))
        # Replies that were paid for go back first; the next call raises.
        if self._stopped and all(reply.passing for reply in replies):
            raise FeatcacheError(self._stopped)
        return replies

    def _ask(self, chat: Chat, max_tokens: int) -> Reply:
        if self._stopped:
            return Reply(fault=self._stopped, passing=True)
        reply = self._request(chat, max_tokens)
        if not reply.text and reply.fault is None:
            reply = self._request(chat, max_tokens)
        if not reply.text and reply.fault is None:
            reply = Reply(fault="the reply was empty, twice", passing=True)
        with self._lock:
            self._faults_in_a_row = self._faults_in_a_row + 1 if reply.passing else 0
            if self._faults_in_a_row >= max(_MIN_FAULTS_TO_STOP, self._access.concurrency):
                self._stop(f"failed {self._faults_in_a_row} times in a row: {reply.fault}")
        return reply

    def _request(self, chat: Chat, max_tokens: int) -> Reply:
        import openai

        # OpenAI's reasoning models refuse two parameters that other servers rely on.
        limit = "max_completion_tokens" if "max_tokens" in self._unsupported else "max_tokens"
        body = {"model": self._access.model, "messages": list(chat), limit: max_tokens}
        body |= {} if "temperature" in self._unsupported else {"temperature": 0}
        try:
            answer = self._client.post("/chat/completions", body=body, cast_to=object)
        except openai.APIStatusError as error:
            refused = error.param if str(error.code).startswith("unsupported_") else None
            if refused in ("max_tokens", "temperature") and refused in body:
                self._unsupported.add(refused)
                return self._request(chat, max_tokens)
            said = error.body.get("message") if isinstance(error.body, dict) else error.body
            return self._failed(error.status_code, error.code, self._safe(said))
        except openai.APIError as error:
            return Reply(fault=self._safe(f"no answer ({error.__cause__ or error})"), passing=True)
        except ValueError:
            answer = None
        return self._read(answer, max_tokens)

    def _read(self, answer: Any, max_tokens: int) -> Reply:
        try:
            choice = answer["choices"][0]
            ending, refusal = choice.get("finish_reason"), choice["message"].get("refusal")
            text = (choice["message"].get("content") or "").strip()
            text.encode()
        except (TypeError, LookupError, AttributeError, UnicodeError):
            return Reply(fault="the answer is not a chat completion", passing=True)
        if refusal or ending == "content_filter":
            return Reply(fault=f"the model refused: {self._safe(refusal or 'content filter')}")
        if ending == "length":
            return Reply(fault=f"the reply was cut off at max_tokens={max_tokens}")
        if ending in ("error", "abort"):
            return Reply(fault="the server broke off its reply", passing=True)
        return Reply(text)

    def _failed(self, status: int, code: str | None, said: str) -> Reply:
        if code in _FILTERED or code == "context_length_exceeded" or status == 413:
            return Reply(fault=f"the endpoint refused this text: {said}")
        if status == 401:  # servers quote part of the key here, so their words are left out
            sent = "refused the key" if self._key else "needs a key"
            self._stop(f"{sent}. Name the environment variable that holds it with key_variable")
        elif status in (402, 403, 404, 405) or 300 <= status < 400 or code == "insufficient_quota":
            self._stop(f"answered {status} for the model {self._access.model!r}: {said}")
        return Reply(fault=self._stopped or f"the endpoint answered {status}: {said}", passing=True)

    def _stop(self, cause: str) -> None:
        message = f"{self._access.url} {cause.rstrip('.')}. Finished items are kept."
        self._stopped = self._stopped or message

    def _safe(self, said: object) -> str:
        text = " ".join(str(said).split()).encode(errors="replace").decode()
        return (text.replace(self._key, "[key]") if self._key else text)[:300]


_open = weakref.WeakValueDictionary[tuple[Access, str], Endpoint]()
