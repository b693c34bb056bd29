"""The VM declares the calls of the driver itself. Where the CUDA Toolkit is, it is the judge."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DECLARED = (ROOT / "vm/cuda/driver.h").read_text()
SYMBOLS = dict(re.findall(r'(\w+)\{\s*library,\s*"(\w+)"\}', DECLARED))
NVCC = shutil.which("nvcc")
TOOLKIT = Path(NVCC or "/").resolve().parent.parent

pytestmark = pytest.mark.skipif(not NVCC, reason="it needs the CUDA Toolkit")

# The VM writes an enum as an int, also behind a pointer. All else must be the very same type.
PRELUDE = """
#include <cuda.h>
#include <string_view>
#include <type_traits>
#include "vm/cuda/driver.h"
using namespace supple::vm::cuda;
template <typename T> struct Plain { using Type = T; };
template <typename T> requires std::is_enum_v<T> && (sizeof(T) == sizeof(int))
struct Plain<T> { using Type = int; };
template <typename T> struct Plain<T*> { using Type = typename Plain<T>::Type*; };
template <typename R, typename... P> struct Plain<R(P...)> {
  using Type = typename Plain<R>::Type(typename Plain<P>::Type...);
};
#define SPELL(name) #name
#define SYMBOL(name) std::string_view(SPELL(name))
"""


def test_constants_signatures_and_versions_are_those_of_the_header():
    constants = re.findall(r"constexpr int (\w+) = \d+; +// (\w+)", DECLARED)
    assert len(constants) == DECLARED.count("constexpr int")
    assert len(SYMBOLS) == DECLARED.count("  Call<")
    claims = [f"{own} == {theirs}" for own, theirs in constants]
    for member, symbol in SYMBOLS.items():
        # The header's macros turn a call's plain name into that of its current version.
        name = re.sub(r"_v\d+$", "", symbol)
        claims.append(f'SYMBOL({name}) == "{symbol}"')
        claims.append(
            f"std::is_same_v<Plain<decltype(&{name})>::Type, decltype(Driver::{member}.attempt)>"
        )
    result = subprocess.run(
        ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", f"-I{TOOLKIT}/include", "-xc++", "-"],
        input=PRELUDE + "".join(f"static_assert({claim});\n" for claim in claims),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def test_the_driver_exports_each_call():
    stub = next(TOOLKIT.glob("**/stubs/libcuda.so"))
    exported = subprocess.run(["nm", "-Dj", stub], capture_output=True, text=True, check=True)
    assert set(SYMBOLS.values()) <= set(exported.stdout.split())


def test_each_call_is_in_the_oldest_driver():
    # A type's name ends in the version of CUDA that brought that form of the call.
    types = (TOOLKIT / "include/cudaTypedefs.h").read_text()
    for member, symbol in SYMBOLS.items():
        name, _, revision = symbol.partition("_v")
        versions = sorted({int(v) for v in re.findall(rf"PFN_{name}_v(\d+)\)", types)})
        assert versions[int(revision or 1) - 1] <= 11000, member


def test_the_vm_s_own_ptx_assembles(tmp_path):
    (entries,) = re.findall(
        r'R"\((.*?)\)";', (ROOT / "vm/cuda/row_copier.cc").read_text(), re.DOTALL
    )
    (tmp_path / "own.ptx").write_text(f".version 7.0\n.target sm_80\n.address_size 64\n{entries}")
    subprocess.run([TOOLKIT / "bin/ptxas", "-arch=sm_80", "own.ptx"], cwd=tmp_path, check=True)
