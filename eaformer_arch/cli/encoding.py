"""Makes file names work in an ASCII locale, which batch jobs and minimal containers often have."""

import os
import sys


def restart_in_utf8_mode() -> None:
    """Replace this process if its file system encoding is ASCII. Python fixes that encoding at start-up."""
    is_repeatable = sys.argv[0] not in ("", "-")  # Not an interactive session, or a script on stdin.
    if sys.getfilesystemencoding() == "ascii" and is_repeatable and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
