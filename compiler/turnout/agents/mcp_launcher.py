"""Starts an MCP server with the command, variables and folder that a private file gives it.

Every CLI is told to run this. So no secret is on a CLI's command line, and the server gets the same variables from
each, although some pass on only a few, and others expand a `$` in them again.
"""

import json
import os
import signal
import sys

if __name__ == "__main__":
    with open(sys.argv[1], "rb") as written:
        argv, env, cwd = json.load(written)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the server would inherit that
    try:
        os.chdir(cwd)
        os.execvpe(argv[0], argv, {**os.environ, **env})
    except OSError as error:
        print(f"cannot start the server's program: {error.strerror}", file=sys.stderr)
        sys.exit(127)
