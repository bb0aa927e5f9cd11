"""`python -m fleet_tasks [CELERY WORKER OPTIONS]`, which `fleet worker` and `fleet run` execute."""

import os
import signal
import sys
import threading
import warnings

from celery.apps import worker as celery_worker
from celery.bin.base import CLIContext
from celery.bin.worker import worker
from celery.exceptions import SecurityWarning

TIED_TO_PARENT = "--tied-to-parent"


def _stop_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent ends."""
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main(options: list[str]) -> None:
    if TIED_TO_PARENT in options:
        options.remove(TIED_TO_PARENT)
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        # Its parent says what is happening, and Celery's own notices would contradict it.
        celery_worker.safe_say = lambda *_, **__: None  # type: ignore[attr-defined]
    warnings.filterwarnings("ignore", category=SecurityWarning)  # about pickle, which is not accepted
    try:
        from fleet_tasks.application import app
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        said = f"The worker cannot start. {type(error).__name__}: {error}"
        print(
            f"{said}\nInstall Fleet again. This shows where: python -m fleet_tasks.application",
            file=sys.stderr,
        )
        sys.exit(2)  # which tells a parent that a restart would not help
    # Not app.start, which drops the exit status, and loads 11 MB of Celery's other commands.
    context = CLIContext(app, no_color=False, workdir=None, quiet=True)
    worker.main(["--without-mingle", "--without-gossip", *options], obj=context)


if __name__ == "__main__":
    main(sys.argv[1:])
