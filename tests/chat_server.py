"""A stand-in for a hosted chat model, on loopback. It refuses what reasoning models refuse."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def chat_server(answer):
    """`answer` takes the last message, and gives a text, or a status and a message. Yields the URL and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers, body))
            refused = body.keys() & {"temperature", "max_tokens", "top_p"}
            reply = (400, f"unsupported: {refused}") if refused else answer(body["messages"][-1]["content"])
            status, content = (200, {"choices": [{"message": {"content": reply}}]})
            if not isinstance(reply, str):
                status, content = reply[0], {"error": {"message": reply[1]}}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0.01")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *unused):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
