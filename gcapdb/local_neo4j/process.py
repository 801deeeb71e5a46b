"""Starting a process that outlives its terminal, and ending it cleanly, on each system.

Windows has no SIGTERM. There the server gets a hidden console of its own, and is stopped by a
Ctrl+C in that console, on which Java runs its shutdown hooks.
"""

import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

STOP_SECONDS = 120
# A process has one console at a time, so another one goes there to press the keys.
_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
joined = kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
sys.exit(not (joined and kernel.GenerateConsoleCtrlEvent(0, 0)))
"""

DETACHED: dict[str, Any]  # arguments of Popen
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NO_WINDOW}
else:
    DETACHED = {"start_new_session": True}


def end_process(pid: int) -> None:
    """Asks the process to end, and kills it if it does not."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if not (_ask_to_end(process) and _wait_for_exit(process)):
            process.kill()
            _wait_for_exit(process)


def _ask_to_end(process: psutil.Process) -> bool:
    if sys.platform == "win32":
        command = [sys.executable, "-I", "-c", _CTRL_C, str(process.pid)]
        return subprocess.run(command, **DETACHED).returncode == 0
    process.terminate()
    return True


def _wait_for_exit(process: psutil.Process) -> bool:
    # `wait` would never return for a zombie whose parent is another program.
    deadline = time.monotonic() + STOP_SECONDS
    while process.is_running():
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            break
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
