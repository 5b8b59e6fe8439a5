"""Run the project's tests, and answer with a `test_report`. Put your own command in `COMMAND`."""

import json
import subprocess
import sys
from pathlib import Path

if Path("tests").is_dir():
    WHAT, COMMAND = "Ran pytest.", [sys.executable, "-m", "pytest", "-q"]
else:
    WHAT = "There is no tests folder, so this only compiled the Python files."
    COMMAND = [sys.executable, "-m", "compileall", "-q", "-x", r"/(\.|venv/|node_modules/)", "."]

done = subprocess.run(COMMAND, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")

# Failing tests are an answer that the plan can branch on. A non-zero exit of this script would fail the step instead.
print(json.dumps({"passed": done.returncode == 0, "summary": f"{WHAT}\n{done.stdout[-2000:]}".strip()}))
