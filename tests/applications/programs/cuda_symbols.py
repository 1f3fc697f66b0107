# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""cuda_symbols.py FOLDER: holds libcuda's names and versions against NVIDIA's headers in FOLDER."""

import ctypes
import itertools
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOT_SUPPORTED = 801
LEGACY, PER_THREAD = 1, 2
UNKNOWN_NAME, TOO_EARLY = 1, 2

headers = Path(sys.argv[1])
cuda = ctypes.CDLL("libcuda.so.1")


def preprocess(*options):
    command = ["cpp", "-P", *options, headers / "cuda.h"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def exported(symbol):
    return ctypes.cast(cuda[symbol], ctypes.c_void_p).value


def look_up(name, release, flags=LEGACY):
    address, status = ctypes.c_void_p(), ctypes.c_int()
    arguments = ctypes.byref(address), release, ctypes.c_uint64(flags), ctypes.byref(status)
    assert cuda.cuGetProcAddress_v2(name.encode(), *arguments) == 0
    return address.value, status.value


REFUSAL, _ = look_up("cuLaunchKernel", 4000)


def declared_functions_link_and_are_found():
    """A lookup for the header's own release finds the function that a program would link."""
    release = int(re.search(r"#define CUDA_VERSION (\d+)", preprocess("-dM"))[1])
    for flags, options in (LEGACY, []), (PER_THREAD, ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]):
        declared = re.findall(r"^(?!static).*CUresult\s+(cu\w+)\s*\(", preprocess(*options), re.M)
        assert len(declared) > 400, len(declared)
        for name, symbols in itertools.groupby(sorted(declared), lambda it: it.split("_")[0]):
            addresses = [exported(symbol) for symbol in symbols]
            found, _ = look_up(name, release, flags)
            if found == REFUSAL:
                # A function that worked would say that cuInit has not been called.
                results = {ctypes.CFUNCTYPE(ctypes.c_int)(address)() for address in addresses}
                assert results == {NOT_SUPPORTED}, name
            else:
                assert found in addresses, name


def each_version_has_its_own_function():
    typedefs = (headers / "cudaTypedefs.h").read_text()
    versions = re.findall(r"\*\s*PFN_(cu[^_]+)_v(\d+)(_pt..)?\)", typedefs)
    assert len(versions) > 600, len(versions)
    uses = defaultdict(list)
    for name, release, suffix in versions:
        found, _ = look_up(name, int(release), PER_THREAD if suffix else LEGACY)
        assert found, (name, release)
        if found != REFUSAL:
            uses[name, found].append(release + suffix)
    # The compiler merges functions that are the same, so these may share an address.
    unchanged = r"cuDevicePrimaryCtx(Release|Reset|SetFlags)|cuDeviceGetUuid|cuEventElapsedTime"
    for (name, _), releases in uses.items():
        assert len(releases) == 1 or re.fullmatch(unchanged, name), (name, releases)


def lookups_that_find_nothing():
    assert ctypes.CFUNCTYPE(ctypes.c_int)(REFUSAL)() == NOT_SUPPORTED
    assert look_up("cuMemAlloc", 2000)[0] == REFUSAL, "its pointer had 32 bits"
    assert look_up("cuMemAlloc", 99000)[0] == REFUSAL, "nobody knows that signature yet"
    assert look_up("cuMemGetHandleForAddressRange", 11000) == (None, TOO_EARLY)
    for name in "", "cuNothing", "cuMemAlloc_v2":
        assert look_up(name, 12000) == (None, UNKNOWN_NAME)


def errors_have_their_names():
    errors = re.findall(r"\b(CUDA_SUCCESS|CUDA_ERROR_\w+) *= *(\d+)", preprocess())
    assert len(errors) > 90, len(errors)
    text = ctypes.c_char_p()
    for name, code in errors:
        assert cuda.cuGetErrorString(int(code), ctypes.byref(text)) == 0
        assert text.value
        assert cuda.cuGetErrorName(int(code), ctypes.byref(text)) == 0
        assert text.value.decode() == name
    assert cuda.cuGetErrorName(998, ctypes.byref(text)) == 1
    assert text.value is None


declared_functions_link_and_are_found()
each_version_has_its_own_function()
lookups_that_find_nothing()
errors_have_their_names()
