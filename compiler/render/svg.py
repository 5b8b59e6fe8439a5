"""Have Graphviz lay a picture out."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from typing import Final

from plan_compiler.render.notations import dot
from plan_compiler.render.picture import Picture

MOST_DRAWN: Final = 6000
_SECONDS: Final = 30
_LAYOUT: Final = (
    "import sys, pygraphviz;"
    "sys.stdout.buffer.write(pygraphviz.AGraph(string=sys.stdin.buffer.read().decode()).draw(format='svg', prog='dot'))"
)


class NoGraphviz(OSError, NotImplementedError):
    """A notebook takes `NotImplementedError` to mean that there is no drawing, and shows the plan as text."""


def draw(picture: Picture) -> str | None:
    """Return an `<svg>` element, or None if the plan is too large to lay out."""
    if len(picture.boxes) + len(picture.arrows) > MOST_DRAWN:
        return None
    # Graphviz gets a process of its own, since it is not thread-safe and cannot be interrupted.
    command = [sys.executable, "-P", "-c", _LAYOUT] if find_spec("pygraphviz") else ["dot", "-Tsvg"]
    if not shutil.which(command[0]):
        raise NoGraphviz("drawing needs Graphviz: install the extra `plan-compiler[draw]`, or put `dot` on the PATH")
    try:
        done = subprocess.run(command, input=dot(picture).encode(), capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return None
    if done.returncode:
        raise OSError(f"Graphviz could not draw the plan: {done.stderr.decode(errors='replace').strip()[-200:]}")
    svg = done.stdout.decode().replace("\r\n", "\n")
    # Its comments and tooltips hold only the made-up ids.
    return re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", svg[svg.index("<svg") :])
