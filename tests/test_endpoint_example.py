"""examples/openai_compatible.py, against a stand-in server."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from plans import ROOT, review_loop

from plan_compiler import compile


def test_it_repairs_a_draft_through_the_endpoint(project):
    requests, replies = [], ["I cannot.", json.dumps(review_loop())]

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": replies.pop(0)}}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        words = [
            sys.executable,
            ROOT / "examples/openai_compatible.py",
            f"http://127.0.0.1:{server.server_port}/v1",
            "m",
            "Goal",
        ]
        done = subprocess.run(words, capture_output=True, env=os.environ | {"no_proxy": "127.0.0.1"}, check=True)
        server.shutdown()
    assert compile(done.stdout) == compile(review_loop() | {"goal": "Goal"})
    assert [(path, len(body["messages"])) for path, body in requests] == [
        ("/v1/chat/completions", 1),
        ("/v1/chat/completions", 3),
    ]
    assert requests[0][1]["response_format"]["json_schema"]["strict"]
