"""Other ways to run the default trunk on a CPU: python benchmarks/trunk.py [RUN]

It prints their speed and the profile of float32. RUN is a finished leave-one-out benchmark
with --preset fast --set trunk_precision=float32 --set summarise=false. With it, a sample of each
unseen domain is scored again through other libraries' int8. It needs the onnx extra, and a C++
compiler for `torch.compile`.
"""

import copy
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from measure import side_by_side
from onnxruntime.quantization import quantize_dynamic
from synthetic import picture
from torch import Tensor
from torch.utils import mkldnn

from tailmean._core.allocator import keep_freed_memory
from tailmean._core.recipe import Encoder
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.split import sample
from tailmean._jobs.workspace import Workspace
from tailmean._model.saving import make_ensemble
from tailmean._nets.build import build
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._nets.fast import fast_trunk, trunk_batch
from tailmean._nets.network import Trunk
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder
from tailmean._store.shards import cache_root

Form = Callable[[Tensor], Tensor]
CPU = torch.device("cpu")
BATCH, PER_DOMAIN = trunk_batch("float32", CPU), 400


def through_onnx(trunk: Trunk, images: Tensor) -> dict[str, Form]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads would otherwise spin while the next form is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")

    def form(file: Path) -> Form:
        session = onnxruntime.InferenceSession(file, options)
        return lambda x: torch.from_numpy(session.run(None, {"images": x.numpy()})[0])

    with tempfile.TemporaryDirectory() as name:
        full, small = Path(name, "float32.onnx"), Path(name, "int8.onnx")
        program = torch.onnx.export(trunk, (images,), input_names=["images"], verbose=False)
        program.save(full, external_data=False)
        # 7 bits: without VNNI the CPU adds pairs of products in 16 bits, which must not overflow.
        quantize_dynamic(full, small, ["MatMul"], per_channel=True, reduce_range=True)
        return {"ONNX Runtime": form(full), "ONNX Runtime, int8": form(small)}


def forms_of(trunk: Trunk, images: Tensor) -> dict[str, Form]:
    packed = copy.deepcopy(trunk)
    for block in packed.layers[1:]:
        mkldnn.to_mkldnn(block)  # In place.
    int8 = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    return {
        "float32": fast_trunk(trunk, "float32", CPU),
        "`trunk_precision=int8`": fast_trunk(trunk, "int8", CPU),
        "oneDNN": packed,
        "`torch.compile`": torch.compile(trunk, options={"freezing": True}),
        "bfloat16": torch.autocast("cpu", torch.bfloat16)(trunk.forward),
        "PyTorch, int8": torch.ao.quantization.quantize_dynamic(trunk, int8),
        **through_onnx(trunk, images),
    }


def print_speeds(forms: dict[str, Form], images: Tensor) -> None:
    seconds = side_by_side({name: lambda f=f: f(images) for name, f in forms.items()}, 11)
    for name, taken in seconds.items():
        print(f"{name}: {BATCH / taken:.1f} images/s, {seconds['float32'] / taken:.2f} of float32")


def print_profile(form: Form, images: Tensor) -> None:
    with torch.profiler.profile(with_flops=True) as profile:
        for _ in range(5):
            form(images)
    events = sorted(profile.key_averages(), key=lambda event: -event.self_cpu_time_total)
    total = sum(event.self_cpu_time_total for event in events)
    for event in events[:6]:
        time = event.self_cpu_time_total
        rate = f", {event.flops / time / 1000:.0f} GFLOP/s" if "mm" in event.key else ""
        print(f"{event.key}: {time / total:.0%}{rate}")


def print_points(forms: dict[str, Form], run: RunFolder) -> None:
    """The members stay as they were trained, on the float32 trunk."""
    workspace, manifest = Workspace(run, run.manifest, cache_root(), CPU), run.manifest
    source = ImageSource(manifest.root)
    gains: dict[str, list[np.ndarray]] = {name: [] for name in forms}
    for fold in fold_results(run):
        net, (saved,) = (
            make_ensemble(workspace, fold, "eoa", remembering=False),
            fold.predictors("eoa"),
        )
        resize = net.card.resize
        rows = sample(manifest.domains, saved.rows["unseen"], PER_DOMAIN)
        logits = saved.logits["unseen"][np.searchsorted(saved.rows["unseen"], rows)]
        before = logits.argmax(1) == fold.labels[rows]
        pixels = torch.from_numpy(np.stack([resize(source.open(manifest.paths[r])) for r in rows]))
        for name, form in forms.items():
            parts = [net.outputs([form(x)]).logits for x in pixels.split(BATCH)]
            after = torch.cat(parts).argmax(1).numpy() == fold.labels[rows]
            gains[name].append(100.0 * after - 100.0 * before)
    for name, parts in gains.items():
        gain = np.concatenate(parts)
        error = gain.std(ddof=1) / np.sqrt(len(gain))
        print(f"{name}: {gain.mean():+.2f} ± {error:.2f} points on {len(gain)} images")


@torch.no_grad()
def main() -> None:
    warnings.simplefilter("ignore")
    keep_freed_memory()
    architecture, weights = load_backbone(Encoder())
    trunk, _ = build(architecture, 1, weights)
    images = torch.from_numpy(np.stack([picture(i, (224, 224)) for i in range(BATCH)]))
    forms = forms_of(trunk, images)
    print_speeds(forms, images)
    print_profile(forms["float32"], images)
    for folder in sys.argv[1:]:
        print_points(
            {n: f for n, f in forms.items() if n.endswith(", int8")}, RunFolder.open(folder)
        )


if __name__ == "__main__":
    main()
