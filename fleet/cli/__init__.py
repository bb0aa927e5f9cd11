"""Internal. The command line, thin over the client.

Data goes to standard output and everything else to standard error. Each command imports what it
needs when it runs, so that `fleet --help` stays quick.
"""

import os
import sys

from fleet.errors import FleetError


def main() -> None:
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
