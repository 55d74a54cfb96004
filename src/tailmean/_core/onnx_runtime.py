"""The one way to ONNX Runtime, whose official builds report their use to Microsoft by default."""

import os
from typing import Any


def onnx_runtime() -> Any:
    """The module, with its telemetry off.

    Only the variable stops all of it, and it is read once, as the library starts. The call is for
    releases before 1.29, and for a program that has started the library already.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
