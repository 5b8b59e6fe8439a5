"""A loopback server answers as OpenAI, Anthropic and Google do, so that their real SDKs can be tested."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789abcdefghij"
ADDRESSES = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
TOKENS_IN, TOKENS_OUT = 1000, 200


@dataclass
class Reply:
    """`ending` is "stop", "length", "refusal", or a provider's own word for how a reply ended."""

    text: str
    ending: str | None = "stop"
    #: OpenAI's Responses API sends this as a message of its own before the answer.
    commentary: str = ""
    #: A stream closes after this many events, and waits this long before each.
    events: int | None = None
    pause: float = 0


@dataclass
class HttpError:
    status: int
    message: str
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class MockProvider:
    """It gives its `replies` in order. A function among them stays, and answers each later request from its body."""

    replies: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def reply_to(self, body):
        self.requests.append(body)
        reply = self.replies[0](body) if callable(self.replies[0]) else self.replies.pop(0)
        if isinstance(reply, Reply | HttpError):
            return reply
        return Reply(reply if isinstance(reply, str) else json.dumps(reply))


def chat_completion(reply, model):
    refused = reply.ending == "refusal"
    message = {
        "role": "assistant",
        "content": None if refused else reply.text,
        "refusal": reply.text if refused else None,
    }
    choice = {"index": 0, "finish_reason": "stop" if refused else reply.ending, "message": message}
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": model, "choices": [choice], "usage": usage}


def openai_response(reply, model):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.ending == "refusal":
        part = {"type": "refusal", "refusal": reply.text}
    is_cut = reply.ending == "length"
    status = {"stop": "completed", "refusal": "completed", "length": "incomplete"}.get(reply.ending, reply.ending)
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}]
    if reply.commentary:
        aside = {"id": "a", "phase": "commentary", "content": [part | {"text": reply.commentary}]}
        output = [output[0] | aside, output[0] | {"phase": "final_answer"}]
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": status,
        "background": status == "queued",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "output": output,
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT},
    }


def anthropic_message(reply, model):
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": reply.text}],
        "stop_reason": {"stop": "end_turn", "length": "max_tokens"}.get(reply.ending, reply.ending),
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
    }


def anthropic_events(reply, model):
    message = anthropic_message(reply, model)
    events = {
        "message_start": {"message": message | {"content": [], "stop_reason": None}},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": reply.text}},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]},
        "message_stop": {},
    }
    stream = [f"event: {name}\ndata: {json.dumps(data | {'type': name})}\n\n" for name, data in events.items()]
    return stream[: reply.events]


def google_content(reply, model):
    ending = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.ending, reply.ending)
    return {
        "candidates": [{"content": {"role": "model", "parts": [{"text": reply.text}]}, "finishReason": ending}],
        "modelVersion": model,
        "usageMetadata": {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT},
    }


def worded(reply, path, body):
    if isinstance(reply, HttpError):
        return {"type": "error", "error": {"type": reply.code or "error", "code": reply.code, "message": reply.message}}
    if "/messages" in path:
        return (anthropic_events if body.get("stream") else anthropic_message)(reply, body["model"])
    if ":generateContent" in path:
        return google_content(reply, path.rpartition("/")[2].partition(":")[0])
    return (openai_response if "/responses" in path else chat_completion)(reply, body["model"])


@contextmanager
def serving(monkeypatch):
    """Each SDK is pointed at a new server, and given a key, through the environment."""
    provider = MockProvider()

    class Endpoint(BaseHTTPRequestHandler):
        # Connections stay open, as a real provider's do, so a client that several event loops share shows its faults.
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = provider.reply_to(body)
            content = worded(reply, self.path, body)
            is_stream = isinstance(content, list)
            chunks = [chunk.encode() for chunk in (content if is_stream else [json.dumps(content)])]
            self.send_response(getattr(reply, "status", 200))
            self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
            self.send_header("Content-Length", str(sum(map(len, chunks))))
            for header in getattr(reply, "headers", {}).items():
                self.send_header(*header)
            self.end_headers()
            for chunk in chunks:
                time.sleep(getattr(reply, "pause", 0))
                self.wfile.write(chunk)

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ADDRESSES:
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
            monkeypatch.setenv(name, KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            yield provider
        finally:
            server.shutdown()
