"""Kill training at one write after another. A script, so that it can fork before torch computes.

Prints, for each kill, how many steps the two attempts took together and what they left.
"""

import json
import os
import signal
import stat
import sys
import traceback
from itertools import count
from pathlib import Path

import onnx  # noqa: F401 (saving a model imports it, which would cost each child a second)
import torch
import torch._dynamo  # Optimizers import it, which would cost each child a second.
from toy import tensor_files

import tailmean
import tailmean._api.runs
from tailmean._training.tracks import Tracks

data, folder, settings = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
tailmean._api.runs.write_page = lambda *_: None


def attempt(out, kill_at=None):
    """Whether the child was killed."""
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL)
        return status != 0
    syncs, update = count(), Tracks.update
    steps = os.open(f"{out}.steps", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def dying(descriptor):
        if next(syncs) == kill_at:
            state = os.fstat(descriptor)
            if stat.S_ISREG(state.st_mode):  # In the middle of the write.
                os.ftruncate(descriptor, state.st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = dying
    Tracks.update = lambda *a: os.write(steps, b".") and update(*a)
    os.environ["TAILMEAN_CACHE"] = f"{out}.cache"
    torch.set_num_threads(1)
    try:
        tailmean.train(data, out, **settings)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def left(out):
    return {
        "steps": Path(f"{out}.steps").stat().st_size,
        "files": tensor_files(out),
        "results": (out / "results.json").read_text(),
        "litter": [p.name for p in out.rglob("*-tmp")],
    }


records = []
# Files and folders are synced in turn, so an odd stride meets both.
for kill_at in count(0, 3):
    out = folder / str(kill_at)
    killed = attempt(out, kill_at)
    if killed:
        attempt(out)
    records.append(left(out))
    if not killed:
        break
print(json.dumps(records))
