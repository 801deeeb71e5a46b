"""Running a model on an NVIDIA GPU, where onnxruntime's CUDA build is installed."""

import re
import sys
from contextlib import redirect_stdout

import onnxruntime

from gcapdb.progress import log

CUDA = "CUDAExecutionProvider"


def is_installed() -> bool:
    return CUDA in onnxruntime.get_available_providers()


def start(model: bytes, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession | None:
    """None, after a warning, if there is no driver, card or CUDA library to run it on."""
    with redirect_stdout(sys.stderr):  # it prints what it misses
        onnxruntime.preload_dlls()
    # TF32 keeps ten bits of each number: the vectors would not be those that a CPU gives.
    providers = [(CUDA, {"use_tf32": 0})]
    try:
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
        if CUDA in session.get_providers():
            return session
        cause = "CUDA's libraries did not load"
    except Exception as error:  # onnxruntime's errors have no base of their own
        gist = re.search(r"CUDA failure [^;]*", str(error))  # the rest is C++ signatures
        cause = gist[0].strip() if gist else str(error)
    log.warning(f"onnxruntime's GPU provider did not start, so the model runs on the CPU: {cause}")
    return None
