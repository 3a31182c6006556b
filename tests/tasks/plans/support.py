"""A small tool library of errands, with generated examples."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from connectionmind import PlanExample, ToolLibrary

ERRANDS = ToolLibrary(
    fewest_steps=2,
    most_steps=4,
    references={"last result": "previous", "step 1": 1, "step 2": 2},
    topic="what",
    situation=["hour"],
    tools={
        "ride": {
            "meaning": "take a ride",
            "parameters": {"to": ["home", "hotel"]},
            "yields_result": True,
            "exclusive": True,
        },
        "walk": {"exclusive": True},
        "find": {
            "parameters": {"what": ["<END>; tea", "café"], "near": ["here", "last result", "step 1", "step 2"]},
            "yields_result": True,
        },
        "weather": {},
    },
)
RIDE, WALK, WEATHER = {"tool": "ride", "to": "hotel"}, {"tool": "walk"}, {"tool": "weather"}


def find(near, what="café"):
    return {"tool": "find", "what": what, "near": near}


PLANS = {"morning": [WEATHER, find("here", "<END>; tea")], "night": [RIDE, find("last result"), WEATHER]}


def errands(count=40):
    hours = list(PLANS)
    return [
        PlanExample(context={"hour": hours[n % 2], "age": n % 3, "likes": ["café"]}, plan=PLANS[hours[n % 2]])
        for n in range(count)
    ]


@contextmanager
def chat_server(reply):
    """An OpenAI-compatible endpoint on loopback. `reply` takes the last question; the requests are recorded."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Authorization"], body))
            content = reply(json.loads(body["messages"][-1]["content"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

        def log_message(self, *unused):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()
