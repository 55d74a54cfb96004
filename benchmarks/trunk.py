"""The default trunk in each precision, beside eager PyTorch and ONNX Runtime. Run nothing else.

    python benchmarks/trunk.py

It prints the milliseconds that an image takes one thread. It fails unless the precision that a run
would try first is faster than both, so that a slowdown shows.
"""

import io
import warnings
from collections.abc import Callable
from functools import partial

import torch
from measure import side_by_side

from tailmean._core.allocator import keep_freed_memory
from tailmean._core.cores import with_threads
from tailmean._core.onnx_runtime import onnx_runtime
from tailmean._core.settings import resolve
from tailmean._nets.build import Backbone
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._nets.fast import fast_trunk, faster_precisions

CPU = torch.device("cpu")
_IMAGES, _ROUNDS = 8, 5


def in_onnx_runtime(layers: torch.nn.Module, images: torch.Tensor) -> Callable[[], object]:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(layers, (images[:1],), file, dynamo=False, input_names=["image"])
    options = onnx_runtime().SessionOptions()
    options.intra_op_num_threads = 1
    session = onnx_runtime().InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: [session.run(None, {"image": image.numpy()}) for image in images.split(1)]


@torch.no_grad()
def main() -> None:
    keep_freed_memory()
    trunk = Backbone(*load_backbone(resolve({}).lead.encoder)).trunk
    images = torch.randint(256, (_IMAGES, 224, 224, 3), dtype=torch.uint8)
    rivals = {
        "Eager PyTorch, float32": partial(trunk.layers, images),
        "ONNX Runtime, float32": in_onnx_runtime(trunk.layers, images),
    }
    precisions = [*faster_precisions(trunk, CPU), "float32"]
    ours = {f"`{p}`": partial(fast_trunk(trunk, p, CPU), images) for p in precisions}
    with with_threads(1):
        seconds = side_by_side(rivals | ours, _ROUNDS)
    print("| | ms an image |\n|---|--:|")
    for name, each in seconds.items():
        print(f"| {name} | {1000 * each / _IMAGES:.0f} |")
    if len(precisions) > 1 and seconds[f"`{precisions[0]}`"] > min(map(seconds.get, rivals)):
        raise SystemExit(f"The trunk in {precisions[0]} is slower than a rival in float32.")


if __name__ == "__main__":
    main()
