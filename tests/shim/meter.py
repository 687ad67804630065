"""Counts what a call asks of a device."""

import collections
import dataclasses


@dataclasses.dataclass
class Meter:
    launches: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    """By the kernel's name. CuPy's own kernels, such as a gather or a ufunc, count as "cupy"."""
    syncs: int = 0
    """Waits that found work queued. Every download is one."""
    bytes_up: int = 0
    bytes_pinned: int = 0
    """Those of `bytes_up` that came from the product's own page-locked buffers."""
    bytes_down: int = 0
    copies: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    """Uploads and downloads, by their bytes."""
    bytes_sent: int = 0
    """By NCCL, from this GPU to others."""
    overlapped: int = 0
    """Launches and copies that were queued during a transfer."""
    accesses: int = 0
    """Loads and stores of device memory, by all threads."""
    accesses_by_kernel: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    longest_launch: int = 0
    """In accesses."""

    def count_upload(self, size):
        self.bytes_up += size
        self.copies[size] += 1

    def count_download(self, size):
        self.bytes_down += size
        self.copies[size] += 1

    def count_accesses(self, kernel, of_a_launch):
        self.accesses_by_kernel[kernel] += of_a_launch
        self.accesses += of_a_launch
        self.longest_launch = max(self.longest_launch, of_a_launch)

    def totals(self):
        return {
            "launches": self.launches.total(),
            "syncs": self.syncs,
            "bytes up": self.bytes_up,
            "bytes down": self.bytes_down,
        }
