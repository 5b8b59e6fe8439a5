"""List the notes that people have left in the project's files, and answer with an `analysis`."""

import json
import os
import re
import sys
from pathlib import Path

NOTE = re.compile(r"(?<![\w|(])(TODO|FIXME)\b.*")
SKIPPED = ("__pycache__", "node_modules", "venv")
LARGEST_FILE = 1_000_000
MOST_LISTED = 50

step = json.load(sys.stdin)
print(f"surveying for {step['id']}", file=sys.stderr)  # Standard error is shown only if the command fails.

notes = []
for folder, folders, names in os.walk("."):
    folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in SKIPPED)
    for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
        if path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= LARGEST_FILE:
            lines = enumerate(path.read_text(encoding="utf-8", errors="replace").splitlines(), 1)
            notes += [f"{path}:{number}: {found[0][:200]}" for number, line in lines if (found := NOTE.search(line))]

print(json.dumps({"summary": f"Open notes: {len(notes)}", "findings": notes[:MOST_LISTED]}))
