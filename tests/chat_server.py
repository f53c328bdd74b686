"""An OpenAI-compatible chat server on loopback, which answers as it is told and keeps count."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": text, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return 200, {"id": "1", "object": "chat.completion", "choices": [choice]}, {}


def failure(status, message="no", headers=None, **details):
    return status, {"error": {"message": message, **details}}, headers or {"retry-after-ms": "1"}


def shout(body):
    return completion(body["messages"][-1]["content"].upper())


class ChatServer(ThreadingHTTPServer):
    """`answer` turns a request's body into a `completion` or a `failure`, or None to hang up."""

    request_queue_size = 256

    def __init__(self, answer=shout, delay_seconds=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.delay_seconds = answer, delay_seconds
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.keys = [], set()
        self.lock, self.in_flight, self.most_in_flight = threading.Lock(), 0, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.bodies.append(body)
            server.keys.add(self.headers.get("Authorization", "").removeprefix("Bearer "))
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.delay_seconds)
        with server.lock:
            server.in_flight -= 1
            answer = server.answer(body) if self.path == "/v1/chat/completions" else failure(404)
        if answer is None:
            self.close_connection = True
            return
        status, content, headers = answer
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
