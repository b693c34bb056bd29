"""A job that times one engine on one model. Tensors start and end on the GPU; each call waits."""

import argparse
import sys
import time
import traceback
from collections import defaultdict
from pathlib import Path

import torch

import supple
from apps.benchmark import workloads
from apps.benchmark.engines import SUPPLE
from apps.benchmark.report import figure, table
from apps.benchmark.timing import time_turn
from apps.benchmark.workloads import SIZES

from .channel import alone, send
from .check import SKIPPED_STATUS
from .model import PRECISIONS, compile_model
from .peers import DEVICE, PEERS, Call, Tensors

ROUNDS = 5
PROFILED_CALLS = 5
SHOWN_KERNELS = 60
NAME_CHARACTERS = 90


def warmed(call: Call, input_sets: list[Tensors]) -> Call:
    """Whatever an engine compiles or searches for at a new shape, it does before the timing."""

    def call_and_wait(inputs: Tensors) -> None:
        call(inputs)
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    # From a square image, torch.compile would conclude that all are, and compile once more.
    for size, inputs in reversed(list(zip(SIZES, input_sets, strict=True))):
        start = time.perf_counter()
        call_and_wait(inputs)
        print(f"the first {size} call took {time.perf_counter() - start:.1f} s")
    for inputs in input_sets:
        call_and_wait(inputs)
    return call_and_wait


def device_profile(call: Call, inputs: Tensors) -> str:
    """PyTorch's profiler sees every launch in the process, and times it by the device's clock."""
    activity = getattr(torch.profiler.ProfilerActivity, DEVICE.upper())
    with torch.profiler.profile(activities=[activity]) as profiler, alone():
        for _ in range(PROFILED_CALLS):
            call(inputs)
    kernels: dict[str, list[float]] = defaultdict(list)
    for event in profiler.events():
        if event.device_type.name == DEVICE.upper():
            for name in ("all", event.name):
                kernels[name].append(event.time_range.elapsed_us())
    rows = []
    for name, times in sorted(kernels.items(), key=lambda kernel: -sum(kernel[1]))[:SHOWN_KERNELS]:
        total, launches = sum(times) / PROFILED_CALLS, len(times) / PROFILED_CALLS
        rows.append([name[:NAME_CHARACTERS], *map(figure, (total, launches, total / launches))])
    return table(["kernel", "us a call", "launches", "us each"], rows)


def send_own_profiles(exe: supple.Executable, input_sets: list[Tensors]) -> None:
    vm = supple.VM(exe, device_outputs=True, profile=True)
    with alone():
        for size, inputs in zip(SIZES, input_sets, strict=True):
            vm.run(inputs)
            vm.run(inputs)
            send(profile=repr(vm.profile()), of=f"{size}, by the VM")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=[SUPPLE, *PEERS])
    parser.add_argument("precision", choices=PRECISIONS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    workload = workloads.from_zoo(args.folder)
    input_sets = [
        {name: torch.from_numpy(x).to(DEVICE) for name, x in arrays.items()}
        for arrays in workload.timed
    ]

    start, exe = time.perf_counter(), None
    call: Call
    if args.engine == SUPPLE:
        exe = compile_model(workload.model, args.precision)
        call = supple.VM(exe, device_outputs=True).run
    else:
        try:
            half = args.precision == "float16"
            call, input_sets = PEERS[args.engine](workload.model, input_sets, half)
        except (ModuleNotFoundError, NotImplementedError) as error:
            print(error)
            return SKIPPED_STATUS
    call = warmed(call, input_sets)
    ready = time.perf_counter() - start

    with alone():
        send(times=[time_turn(call, input_sets) for _ in range(ROUNDS)])
    if exe is not None:
        send_own_profiles(exe, input_sets)
    # This comes last, since launches stay slower once the profiler has run.
    for size, inputs in zip(SIZES, input_sets, strict=True):
        send(profile=device_profile(call, inputs), of=f"{size}, by PyTorch's profiler")
    caveat = "" if DEVICE == "cuda" else "; PyTorch finds no GPU, so the times compare nothing"
    print(f"ready in {ready:.0f} s{caveat}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as error:
        # The summary shows the last line, and torch.compile's errors run to thousands.
        traceback.print_exc()
        sys.exit(traceback.format_exception_only(error)[0].partition("\n")[0])
