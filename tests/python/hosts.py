"""Installs the libraries, builds the hosts of apps/hosts, and runs executables through them."""

import platform
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import supple

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout


def cmake(*arguments):
    run("cmake", *arguments, cwd=ROOT)


def install(folder, *components):
    """Installs the build's libraries, and then moves the tree."""
    first = folder / "first"
    for component in components:
        cmake("--install", "build", "--prefix", first, "--component", component)
    return first.rename(folder / "prefix")


@cache
def build_hosts(architecture="x86_64"):
    """Installs the VM, builds the hosts against that, and returns their folder.

    The folders stay inside the build's, so that the next run only updates them.
    """
    folder = ROOT / "build" / "hosts" / architecture
    vm, options = ROOT / "build", ["-G", "Ninja"]
    if architecture != platform.machine():
        vm = folder / "vm"
        options += ["--toolchain", ROOT / "cmake" / f"{architecture}.cmake"]
        cmake("-S", ".", "-B", vm, *options, "-DSUPPLE_VM_ONLY=ON", "-DSUPPLE_TESTS=OFF")
    cmake("--build", vm, "--target", "supple_vm_shared", "supple_vm_static")
    cmake("--install", vm, "--prefix", folder / "package", "--component", "vm")
    cmake("-S", "apps/hosts", "-B", folder / "bin", *options, f"-Dsupple_ROOT={folder}/package")
    cmake("--build", folder / "bin")
    return folder / "bin"


def emulated(processor, *options):
    """The command that runs folders of inputs on the processor "ARCHITECTURE MODEL"."""
    architecture, model = processor.split()
    qemu = [f"qemu-{architecture}", "-cpu", model, *options]
    host = build_hosts(architecture) / "run_folders"
    if architecture == "aarch64":
        return [*qemu, "-L", "/usr/aarch64-linux-gnu", host, "--checked"]
    # qemu 7.2 reads the lanes that an AVX load masks off, so it would run into the guard pages.
    return [*qemu, host]


def write_inputs(folder, exe, inputs):
    folder.mkdir()
    for position, port in enumerate(exe.inputs):
        if port.name in inputs:
            array = np.asarray(inputs[port.name], order="C")
            if array.dtype.type.__module__ == "ml_dtypes":
                array = array.view(f"V{array.itemsize}")
            np.save(folder / f"input_{position}.npy", array)
    return folder


def read_outputs(folder, exe):
    outputs = {}
    for position, port in enumerate(exe.outputs):
        if port.dtype is None:
            count = len(list(folder.glob(f"output_{position}.*.npy")))
            files = (folder / f"output_{position}.{i}.npy" for i in range(count))
            outputs[port.name] = [np.load(file) for file in files]
        elif (file := folder / f"output_{position}.npy").exists():
            array = np.load(file)
            outputs[port.name] = array.view(port.dtype) if array.dtype.kind == "V" else array
    return outputs


def run_folders(command, exe, input_sets):
    """Runs all the input sets on one VM. `command` starts the host run_folders, or tracker.

    Returns the outputs of each set, or the words with which it was refused. Raises `supple.Error`
    if the executable is refused.
    """
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        exe.save(root / "model.supple")
        folders = [write_inputs(root / str(i), exe, each) for i, each in enumerate(input_sets)]
        result = subprocess.run(
            [*command, root / "model.supple", *folders], capture_output=True, text=True
        )
        assert result.returncode in (0, 1), f"ended with {result.returncode}: {result.stderr}"
        lines = [line for line in result.stderr.splitlines() if not line.startswith("qemu-")]
        refusals = dict(line.split(": ", 1) for line in lines if line.startswith(name))
        if result.returncode and not refusals:
            raise supple.Error("\n".join(lines))
        return [refusals.get(str(folder)) or read_outputs(folder, exe) for folder in folders]
