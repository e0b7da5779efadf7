"""Time and peak memory of `flawline inspect` on ever larger grey frames, made by repeating one image.

Usage: python -m benchmarks.large_frames MODEL IMAGE
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WRITE = """
import sys, cv2, numpy as np
image, side = cv2.imread(sys.argv[1], cv2.IMREAD_GRAYSCALE), int(sys.argv[2])
cv2.imwrite(sys.argv[3], np.pad(image, [(0, side - length) for length in image.shape], mode="wrap"))
"""

model, image = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    for side in (4096, 8192, 16384, 24576):
        frame = Path(scratch, "frame.png")
        subprocess.run([sys.executable, "-c", WRITE, image, str(side), frame], check=True)  # so that we stay small
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "flawline_cli", "inspect", model, frame],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        verdict = process.stdout.read().decode().split(None, 2)
        peak_mb = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
        print(
            f"{side}x{side}: {time.monotonic() - began:5.1f} s, {peak_mb:5.0f} MB, {verdict[0]}: {verdict[2]}", end=""
        )
