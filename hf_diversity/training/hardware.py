"""Which device a process trains on, and how it uses the CPU."""

import ctypes
import importlib.util
import os
import platform
import shutil

import joblib
import numba
import torch


def choose_device(use_cpu: bool) -> torch.device:
    """This process's GPU under `accelerate launch`, or the first one, or the CPU."""
    if use_cpu or not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator


def can_run_triton(device: torch.device) -> bool:
    """Our kernels need bfloat16 matrix units, and Triton builds its launchers with a C compiler."""
    has_compiler = any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]))
    return (
        has_compiler and bool(importlib.util.find_spec("triton")) and torch.cuda.get_device_capability(device)[0] >= 8
    )


def num_cores() -> int:
    """This process's share of the cores. OMP_NUM_THREADS counts, but not the 1 that `accelerate launch` sets."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > ("ACCELERATE_MIXED_PRECISION" in os.environ):
        return int(asked)
    return max(1, joblib.cpu_count(only_physical_cores=True) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def keep_freed_memory() -> None:
    """glibc hands each step's tensors back to the system, and faulting them in again takes up to a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 2**30)
        for size in (2**25, 2**28):  # older releases refuse the second
            mallopt(mmap_threshold, size)


def use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)  # second, since starting Numba's threads resets the OpenMP count that they share


def is_out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator has no class of its own for this, and the system simply kills a worker."""
    kinds = MemoryError, torch.OutOfMemoryError
    return isinstance(error, kinds) or any(words in str(error) for words in ("allocate memory", "SIGKILL(-9)"))
