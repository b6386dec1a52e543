"""Images for the training job: CIFAR-10 in its binary version, or a generated task of the same shape."""

from pathlib import Path

import numpy as np

from netmodel.errors import InputError

CLASSES = 10
SHAPE = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32  # The label, then the image.
_GENERATED_IMAGES = 4096


def batch_files(folder: Path) -> list[Path]:
    """The training batches in the folder, or in the one that the archive unpacks into."""
    files = sorted(folder.glob("data_batch_*.bin")) or sorted(folder.glob("*/data_batch_*.bin"))
    if not files:
        pickled = any(folder.glob("data_batch_*")) or any(folder.glob("*/data_batch_*"))
        found = "this is CIFAR-10's Python version, which is pickled" if pickled else "no data_batch_*.bin here"
        raise InputError(f"{folder}: {found}; unpack the binary version, cifar-10-binary.tar.gz")
    for file in files:
        size = file.stat().st_size
        if not size or size % _RECORD_BYTES or _records(file)[:, 0].max() >= CLASSES:
            raise InputError(f"{file}: not CIFAR-10, whose records are a label 0..9 and 3,072 bytes of image")
    return files


def _records(file: Path) -> np.ndarray:
    return np.memmap(file, np.uint8, "r").reshape(-1, _RECORD_BYTES)


def read(folder: Path, rank: int, workers: int) -> tuple[np.ndarray, np.ndarray]:
    """One worker's share of the images, as bytes, and their labels."""
    records = np.concatenate([_records(file)[rank::workers] for file in batch_files(folder)])
    return records[:, 1:].reshape(-1, *SHAPE), records[:, 0]


def generate(rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class is a coarse pattern, the same for all workers, under heavy noise."""
    patterns = np.random.default_rng(0).integers(0, 96, (CLASSES, 3, 4, 4), np.uint8).repeat(8, 2).repeat(8, 3)
    rng = np.random.default_rng([1, rank])
    labels = rng.integers(CLASSES, size=_GENERATED_IMAGES)
    return patterns[labels] + rng.integers(0, 160, (_GENERATED_IMAGES, *SHAPE), np.uint8), labels
