"""Stands in for a bank's client, and moves no money. A real one must pass `key` on, or a repeat would pay again."""

import json
import sys

step = json.load(sys.stdin)
# `invoice` is the parameter in the kind's `takes`, whatever the plan calls its slot.
invoice = step["inputs"]["invoice"]
print(f"paying {invoice['amount']} with the idempotency key {step['key']}", file=sys.stderr)
print(json.dumps({"reference": f"paid-{invoice['number']}"}))
