"""Draft a plan with a model behind any OpenAI-compatible endpoint, and print it.

    python examples/openai_compatible.py http://localhost:8080/v1 MODEL "Add rate limiting to the API"

If the endpoint needs a key, set OPENAI_API_KEY.
"""

import argparse
import json
import os
import sys
import urllib.error
import urllib.request

from plan_compiler import ExecutionPlanCompiler, ExecutionPlanRejected


def complete(url, body):
    request = urllib.request.Request(f"{url.rstrip('/')}/chat/completions", json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    if key := os.environ.get("OPENAI_API_KEY"):
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    with urllib.request.urlopen(request, timeout=600) as response:
        return text_of(json.load(response))


def text_of(reply):
    """Asking again would mend neither a refusal nor a reply that was cut off, so both raise."""
    match reply:
        case {"choices": [{"message": {"refusal": str(refusal)}}, *_]} if refusal:
            raise ValueError(f"the model refused: {refusal!r}")
        case {"choices": [{"finish_reason": "content_filter"}, *_]}:
            raise ValueError("the endpoint's content filter withheld the reply")
        case {"choices": [{"finish_reason": "length"}, *_]}:
            raise ValueError("the reply was cut off; raise --max-tokens, or the endpoint's context size")
        case {"choices": [{"message": {"content": str() | None as content}}, *_]}:
            return content
    raise ValueError(f"the reply is not a chat completion: {json.dumps(reply)[:400]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("url", "model", "goal"):
        parser.add_argument(name)
    parser.add_argument("--free-text", action="store_true", help="for an endpoint without structured output")
    parser.add_argument("--max-tokens", type=int, help="the longest reply to allow")
    options = parser.parse_args()

    compiler = ExecutionPlanCompiler()
    body = {"model": options.model}
    if options.max_tokens:
        body["max_completion_tokens"] = options.max_tokens
    if not options.free_text:
        shape = {"name": "plan", "strict": True, "schema": compiler.response_format()}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}

    def ask(messages):
        if len(messages) > 1:
            print(messages[-1]["content"], file=sys.stderr)
        return complete(options.url, body | {"messages": messages})

    try:
        draft = compiler.draft(options.goal, ask)
    except ExecutionPlanRejected as rejected:
        sys.exit(f"No draft compiled. {rejected}")
    except urllib.error.HTTPError as error:
        sys.exit(f"{options.url} answered {error.code}: {error.read().decode(errors='replace')}")
    except (OSError, ValueError) as error:
        sys.exit(f"{options.url}: {error}")
    print(f"Draft {len(draft.attempts)} compiled.", file=sys.stderr)
    print(json.dumps(draft.plan.to_dict(), indent=2))


if __name__ == "__main__":
    main()
