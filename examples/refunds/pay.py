"""A stand-in for a bank's client. It moves no money, and adds each payment to paid.csv."""

import csv
import json
import sys
from pathlib import Path

step = json.load(sys.stdin)
refund, ticket = step["inputs"]["refund"], step["inputs"]["ticket"]
# It pays whatever it is given, even twice, so the list shows what the rules let through.
# A real client also sends step["key"], as the bank's idempotency key.
with Path("paid.csv").open("a", newline="", encoding="utf-8") as paid:
    csv.writer(paid, lineterminator="\n").writerow([ticket["id"], refund["account"], refund["amount"]])
print(json.dumps({"reference": f"paid-{ticket['id']}"}))
