"""`serve` under load: python benchmarks/serving.py MODEL IMAGES [REQUESTS]

Sixteen clients send one image a request, and a tenth of the requests are bad. Every answer is
checked against `predict`, whose images a second are the yardstick.
"""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from client import ask, form

import tailmean
from tailmean._core.allocator import keep_freed_memory

CLIENTS, PICTURES = 16, 200


def under_load(folder: str, images: str, requests: int = 10_000) -> dict[str, Any]:
    keep_freed_memory()
    paths = sorted(path for path in Path(images).rglob("*.*") if path.is_file())[:PICTURES]
    model, contents = tailmean.load(folder), [path.read_bytes() for path in paths]
    expected, start = model.predict_proba(paths), time.perf_counter()
    model.predict_proba(paths)
    batch_rate = len(paths) / (time.perf_counter() - start)
    command = [sys.executable, "-m", "tailmean", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        port, megabytes = int(re.search(r":(\d+) ", server.stderr.readline())[1]), []

        def is_right(number: int) -> bool:
            content, p = contents[number % len(paths)], expected[number % len(paths)]
            if number % (requests // 5) == requests // 5 - 1:
                megabytes.append(psutil.Process(server.pid).memory_info().rss // 10**6)
            if number % 20 == 0:
                return ask(port, "/predict", form((None, b"photo.jpg")))[0] == 422
            sent = content[:50] if number % 10 == 0 else content
            (found,) = ask(port, "/predict", form((f"{number}", sent)))[1]["predictions"]
            if sent is not content:
                return bool(found["error"]) and found["label"] is None
            close = abs(found["confidence"] - p.max()) < 1e-4
            return close and (found["path"], found["label"]) == (
                f"{number}",
                model.classes[p.argmax()],
            )

        try:
            ask(port, "/health")
            start = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as clients:
                right = sum(clients.map(is_right, range(requests)))
            rate = 0.9 * requests / (time.perf_counter() - start)
        finally:
            server.terminate()
    figures = {"wrong": requests - right, "megabytes": megabytes, "images_per_second": rate}
    return figures | {"serve_over_batch": rate / batch_rate}


if __name__ == "__main__":
    print(json.dumps(under_load(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))))
