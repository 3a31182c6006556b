"""A stand-in for a hosted chat model, on loopback. It refuses what reasoning models refuse."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STALL = object()
TRICKLE = object()


def saying(content, **choice):
    return {"choices": [{"message": {"content": content}, **choice}]}


@contextmanager
def chat_server(answer, refuses=()):
    """Yields the URL and the requests.

    `answer` takes the last message. It gives a text, a whole body, a status and a message, or STALL
    or TRICKLE, which hold the request until the server ends: in silence, or with blank lines.
    """
    requests, is_over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers, body))
            refused = body.keys() & {"temperature", "max_tokens", "top_p", *refuses}
            reply = (
                (400, f"unsupported: {refused}")
                if refused
                else answer(body["messages"][-1]["content"])
            )
            if reply is STALL:
                is_over.wait()
            elif reply is TRICKLE:
                self.begin(200)
                with suppress(ConnectionError):
                    while not is_over.wait(0.02):
                        self.wfile.write(b"\n")
            elif isinstance(reply, tuple):
                self.send(reply[0], {"error": {"message": reply[1]}})
            else:
                self.send(200, saying(reply) if isinstance(reply, str) else reply)

        def begin(self, status):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0.01")
            self.end_headers()

        def send(self, status, content):
            self.begin(status)
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *unused):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            is_over.set()
            server.shutdown()
