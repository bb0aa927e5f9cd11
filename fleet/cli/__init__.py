"""Internal. The command line, thin over the client.

Data goes to standard output and everything else to standard error. Each command imports what it
needs when it runs, so that `fleet --help` stays quick.
"""

import atexit
import gc
import os
import sys

from fleet.errors import FleetError


def main() -> None:
    # Imports and large files make many objects and little garbage, and none need be looked for at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from fleet.cli.app import app
    from fleet.cli.output import INTERRUPTED, REFUSED, say

    try:
        app(prog_name="fleet")
    except FleetError as error:
        say(str(error))
        sys.exit(REFUSED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # as in `fleet runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
