from pathlib import Path

import numpy as np


def samples():
    return map(np.load, sorted(Path("samples").glob("*.npy")))
