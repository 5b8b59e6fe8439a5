"""examples/openai_compatible.py, against a stand-in server."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from plans import ROOT, review_loop

from plan_compiler import compile

PLAN = json.dumps(review_loop() | {"stages": [entry | {"prompt": "Do it."} for entry in review_loop()["stages"]]})


def reply(content, finish_reason="stop", refusal=None):
    return {"choices": [{"finish_reason": finish_reason, "message": {"content": content, "refusal": refusal}}]}


def run_example(replies, *flags):
    requests = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(replies.pop(0)).encode())

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        words = [sys.executable, ROOT / "examples/openai_compatible.py", url, "m", "Goal", *flags]
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        done = subprocess.run(words, capture_output=True, text=True, env=environment, check=False)
        server.shutdown()
    return done, requests


def test_it_repairs_a_draft_through_the_endpoint(project):
    done, requests = run_example([reply("I cannot."), reply(PLAN)], "--max-tokens", "900")
    assert compile(done.stdout) == compile(json.loads(PLAN) | {"goal": "Goal"})
    assert [(path, len(body["messages"])) for path, body in requests] == [
        ("/v1/chat/completions", 1),
        ("/v1/chat/completions", 3),
    ]
    assert requests[0][1]["response_format"]["json_schema"]["strict"]
    assert requests[0][1]["max_completion_tokens"] == 900


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(None, refusal="Not that."), "the model refused: 'Not that.'"),
        (reply(None, "content_filter"), "content filter"),
        (reply(PLAN[:40], "length"), "cut off"),
        (reply(PLAN, "length"), "cut off"),
        ({"choices": []}, "not a chat completion"),
        ({"error": {"message": "overloaded"}}, "overloaded"),
    ],
)
def test_it_stops_with_the_cause_when_asking_again_cannot_help(project, answer, cause):
    done, requests = run_example([answer])
    assert (done.returncode, done.stdout, len(requests)) == (1, "", 1)
    assert cause in done.stderr and "Traceback" not in done.stderr
