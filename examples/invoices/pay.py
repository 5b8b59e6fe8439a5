"""This worker moves no money. It reads a step on standard input, and answers as a bank's client would."""

import json
import sys

invoice = json.load(sys.stdin)["inputs"]["invoice"]
print(json.dumps({"reference": f"paid-{invoice['number']}"}))
