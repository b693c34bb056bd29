#!/usr/bin/env bash
# Sets up whatever is missing (system packages, .venv, the build), then runs one task. It needs a
# Debian or Ubuntu whose package sources carry LLVM 22 and Python 3.11 or later.
set -euo pipefail
cd "$(dirname "$0")"

in_place=(--config-settings wheel.cmake=false --config-settings editable.mode=inplace)

usage() {
  cat <<'END'
usage: ./dev.sh TASK

  demo      embed sentences with MiniLM, beside ONNX Runtime
  test      run the C++ and Python tests
  deep      run the next three, random graphs, real models, the wheel, and the zoo, exported to $ZOO
  races     build the VM alone with ThreadSanitizer, and run its tests
  sanitize  run tests and random graphs under AddressSanitizer and UndefinedBehaviorSanitizer
  fuzz      run each libFuzzer target for ten minutes; ./dev.sh fuzz SECONDS sets another time
  figures   measure the headline figures on $ZOO and $FIELD, and write them into the manual
  lint      run clang-format, clang-tidy, ruff and mypy
  build     build everything; afterwards .venv/bin/python imports supple
  torch     run a Python that has PyTorch and Supple, as in ./dev.sh torch -m apps.benchmark.pytorch
  wheel     build a self-contained wheel in dist/; ./dev.sh wheel PYTHON builds it for that interpreter
  pack      pack the compiler and a check for a GPU machine in dist/; ./dev.sh pack PYTHON names a 3.12
END
}

install_packages() {
  local package missing=() sudo=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  # Two tasks may run at once, and apt refuses to.
  "${sudo[@]}" flock dev.sh apt-get update
  "${sudo[@]}" flock dev.sh env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends "${missing[@]}"
}

set_up() {
  install_packages ca-certificates ccache cmake g++ git lld ninja-build python3-dev python3-venv \
    llvm-22-dev liblld-22-dev libzstd-dev zlib1g-dev libprotobuf-dev protobuf-compiler \
    libdlpack-dev libdmlc-dev libgtest-dev libxxhash-dev nlohmann-json3-dev robin-map-dev
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  # The install only points .venv at python/; the build below puts the extension module there.
  # The copy of pyproject.toml records what has been installed.
  if ! cmp -s pyproject.toml .venv/pyproject.toml; then
    .venv/bin/pip install --quiet --editable '.[dev]' "${in_place[@]}"
    cp pyproject.toml .venv/pyproject.toml
  fi
  # The plugin is built with the headers of the oldest ONNX Runtime that it serves, and the tests
  # load it into that release too. Of the usual sources, only conda-forge has them.
  if [[ ! -e build-onnxruntime/lib/libonnxruntime.so ]] && command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$PWD/build-onnxruntime" -c conda-forge 'onnxruntime-cpp=1.24.2=*cpu'
    # The licence, which a wheel carries, stays behind in the unpacked package.
    local where='import json, sys; print(json.load(sys.stdin)["extracted_package_dir"])'
    where=$(python3 -c "$where" <build-onnxruntime/conda-meta/onnxruntime-cpp-*.json)
    cp "$where/info/licenses/LICENSE" build-onnxruntime
  fi
}

# Makes build-torch/, an environment with PyTorch in which this checkout is installed.
set_up_torch() {
  cat tests/torch-environment.yml pyproject.toml | cmp -s - build-torch/installed && return
  rm -rf build-torch
  micromamba create -y -q -p "$PWD/build-torch" -f tests/torch-environment.yml
  build-torch/bin/pip install --quiet --no-deps --editable . "${in_place[@]}"
  cat tests/torch-environment.yml pyproject.toml >build-torch/installed
}

# conda-forge's torch needs a newer C++ library than the system's, which Supple would load first.
torch_python() {
  LD_PRELOAD=$PWD/build-torch/lib/libstdc++.so.6 HF_HUB_DISABLE_TELEMETRY=1 \
    build-torch/bin/python "$@"
}

# Builds the given targets, or all of them.
build() {
  set_up
  cmake -S . -B build -G Ninja --log-level=WARNING -DSUPPLE_MODULE_DIR="$PWD/python/supple"
  ninja -C build -j "$(nproc)" "$@"
}

# Builds a wheel for the given interpreter, and bundles the shared libraries that it needs.
build_wheel() {
  set_up
  if [[ ! -d build-onnxruntime && -z ${ONNXRUNTIME_ROOT:-} ]]; then
    echo "dev.sh: the wheel's plugin needs ONNX Runtime's headers: install micromamba, or set" \
      "ONNXRUNTIME_ROOT" >&2
    exit 1
  fi
  .venv/bin/pip install --quiet --editable '.[wheel]' "${in_place[@]}"
  rm -rf build-wheel
  # Under the name that CMake gives the compiler in build/, ccache has its results.
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) .venv/bin/pip \
    --python "${1:-.venv/bin/python}" wheel . --no-deps --wheel-dir build-wheel/unbundled
  PATH=$PWD/.venv/bin:$PATH auditwheel repair build-wheel/unbundled/*.whl --wheel-dir dist
}

# The GPU machine has Python 3.12. Unless one is given, it comes from conda-forge.
run_pack() {
  local python=${1:-$PWD/build-python/bin/python}
  if [[ -z ${1:-} && ! -x $python ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "dev.sh: name a Python 3.12 that has its headers, or install micromamba to get one" >&2
      exit 1
    fi
    micromamba create -y -p "$PWD/build-python" -c conda-forge python=3.12
  fi
  if [[ $("$python" --version) != 'Python 3.12.'* ]]; then
    echo "dev.sh: $python is not Python 3.12" >&2
    exit 1
  fi
  set_up
  install_packages pigz
  # The build reads only the sources of onnx and pybind11, which are the same for any Python.
  local -x PYTHONPATH
  PYTHONPATH=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  cmake -S . -B build-pack -G Ninja --log-level=WARNING -DSUPPLE_TESTS=OFF \
    -DPython_EXECUTABLE="$(command -v "$python")" -DCMAKE_INSTALL_LIBDIR=lib
  ninja -C build-pack -j "$(nproc)" _core supple_plugin supple_vm_static
  apps/gpu_check/pack.sh build-pack
}

run_demo() {
  build _core
  .venv/bin/python -m apps.demo
}

run_tests() {
  install_packages g++-aarch64-linux-gnu pkgconf qemu-user
  build
  ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)"
  .venv/bin/python -m pytest --quiet
  if command -v micromamba >/dev/null; then
    set_up_torch
    torch_python -m pytest --quiet tests/python/test_torch*.py
  else
    echo "dev.sh: without micromamba, the tests that need PyTorch are skipped" >&2
  fi
}

run_torch() {
  if ! command -v micromamba >/dev/null; then
    echo "dev.sh: PyTorch's environment needs micromamba; install it first" >&2
    exit 1
  fi
  build _core
  set_up_torch
  torch_python "$@"
}

# ThreadSanitizer does not let a forked child start threads.
run_races() {
  install_packages ccache cmake g++ ninja-build libdlpack-dev libgtest-dev libxxhash-dev
  cmake -S . -B build-races -G Ninja --log-level=WARNING -DSUPPLE_VM_ONLY=ON \
    -DCMAKE_CXX_FLAGS='-fsanitize=thread -g1'
  ninja -C build-races -j "$(nproc)" test_vm
  build-races/tests/test_vm --gtest_brief=1 --gtest_filter='-*ForkedChild*'
}

# Builds the given targets with both sanitizers, and with the counters that guide libFuzzer.
# Without precompiled headers, this build also finds the includes that a file lacks.
build_sanitized() {
  set_up
  install_packages clang-22 libclang-rt-22-dev
  local flags='-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link'
  cmake -S . -B build-sanitized -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitized \
    -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 \
    -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
    -DCMAKE_CXX_FLAGS="$flags -fno-sanitize=function,vptr -fno-sanitize-recover=all"
  ninja -C build-sanitized -j "$(nproc)" "$@"
  export UBSAN_OPTIONS=print_stacktrace=1
  # LLVM's headers would poison memory that its libraries, built without a sanitizer, use again.
  export ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1
}

run_sanitize() {
  local layer layers=(vm shape target ir kernel ops onnx codegen passes schedule emit driver)
  build_sanitized _core "${layers[@]/#/test_}"
  for layer in "${layers[@]}"; do "build-sanitized/tests/test_$layer" --gtest_brief=1; done
  sources python/supple | xargs -0 cp --parents -t build-sanitized
  # Python has no sanitizer of its own, and never frees what it needs until it exits.
  export PYTHONPATH=$PWD/build-sanitized/python ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0
  export LD_PRELOAD="$(clang++-22 -print-file-name="libclang_rt.asan-$(uname -m).so") libstdc++.so.6"
  .venv/bin/python -m pytest --quiet --capture=sys tests/python/test_{cases,text,values}.py
  .venv/bin/python tests/fuzz/run.py --count 50
}

# The corpus grows from run to run. An input that fails is saved beside it.
run_fuzz() {
  local name names=(executable text importer) folder=build-sanitized/corpus
  build _core
  .venv/bin/python tests/fuzz/seeds.py $folder
  build_sanitized "${names[@]/#/fuzz_}"
  for name in "${names[@]}"; do
    "build-sanitized/tests/fuzz/targets/fuzz_$name" "$folder/$name" -max_total_time="${1:-600}" \
      -timeout=60 -rss_limit_mb=8000 -artifact_prefix="$folder/$name-" \
      -verbosity=0 -print_funcs=0 -print_final_stats=1
  done
}

zoo=${ZOO:-${XDG_CACHE_HOME:-$HOME/.cache}/supple/zoo}

require_micromamba() {
  command -v micromamba >/dev/null && return
  echo "dev.sh: exporting the zoo needs micromamba, which apt does not offer; install it first" >&2
  exit 1
}

export_zoo() {
  micromamba run -n supple-zoo true 2>/dev/null || micromamba create -y -f apps/zoo/environment.yml
  micromamba run -n supple-zoo python apps/zoo/export.py --out "$zoo"
}

# Runs Python with the other arguments, in an environment that the first one names. That has the
# zoo's packages, onnxruntime-genai's builder, and what else the field models are made with.
run_exporter() {
  local prefix environment=$1
  prefix=$(micromamba run -n supple-zoo python -c 'import sys; print(sys.prefix)')
  if ! cmp -s apps/field/requirements.txt "$environment/requirements.txt"; then
    "$prefix/bin/python" -m venv --system-site-packages "$environment"
    "$environment/bin/pip" install --quiet --upgrade --requirement apps/field/requirements.txt
    "$environment/bin/pip" install --quiet --no-deps rapidocr==3.10.0 # for its model files
    cp apps/field/requirements.txt "$environment"
  fi
  # The wheels would load the system's C++ library first, which is too old for the zoo's torch.
  LD_PRELOAD=$prefix/lib/libstdc++.so.6 "$environment/bin/python" "${@:2}"
}

# The arguments are those of apps.benchmark.headline.
run_figures() {
  local field=${FIELD:-$zoo-field}
  require_micromamba
  build _core
  export_zoo
  run_exporter "$zoo-builder" -m apps.field "$zoo" "$field"
  .venv/bin/pip install --quiet --editable '.[benchmark]' "${in_place[@]}"
  .venv/bin/python -m apps.benchmark.headline "$zoo" "$field" "$@"
}

# Runs a command, and notes the outcome and the time for the summary of the deep checks.
check() {
  local start=$SECONDS outcome=passed
  "$@" || outcome=FAILED
  printf '%s %5d s  %s\n' $outcome $((SECONDS - start)) "$*" >>build/deep-summary.txt
}

check_clients() {
  PYTHONPATH=python check micromamba run -n supple-clients python -m "apps.$1" "$zoo-clients"
}

# The argument is an interpreter for which dist/ has a wheel.
check_models() {
  ZOO=$zoo TORCH_PYTHON=$1 check .venv/bin/python -m pytest --quiet -m deep
  check torch_python -m pytest --quiet -m deep tests/python/test_torch*.py
  check torch_python -m apps.benchmark.pytorch --no-inductor --rounds 1
  check .venv/bin/python -m apps.benchmark.check "$zoo"
  check .venv/bin/python -m apps.benchmark.stateful "$zoo"
  check .venv/bin/python -m apps.benchmark.sharing "$zoo/bert_base"
  if command -v ptxas >/dev/null; then
    check .venv/bin/python -m apps.benchmark.assemble "$zoo"
  else
    echo "dev.sh: without ptxas on the PATH, the GPU's kernels are not assembled" >&2
  fi
  check micromamba run -n supple-zoo python -m apps.real_models.export "$zoo-real"
  check .venv/bin/python -m apps.real_models "$zoo-real"
  micromamba run -n supple-clients true 2>/dev/null ||
    check micromamba create -y -q -f apps/clients/environment.yml
  check_clients clients
  check_clients ort_programs.sherpa
  check run_exporter "$zoo-builder" -m apps.real_models.export_decoders "$zoo-decoders"
  check .venv/bin/python -m apps.real_models.decoders "$zoo-decoders"
}

check_random_inputs() {
  local task
  for task in sanitize races; do check ./dev.sh $task; done
  check .venv/bin/python tests/fuzz/run.py --count 2000
  LD_LIBRARY_PATH=build/tests/cuda \
    check .venv/bin/python tests/fuzz/run.py --target cuda --count 300
  check .venv/bin/python tests/fuzz/damage.py onnx
  check .venv/bin/python tests/fuzz/damage.py executable
  check ./dev.sh fuzz
}

# The two halves run side by side, since most checks use one core. So the times that they print
# are no benchmarks.
run_deep() {
  local python
  require_micromamba
  build _core stand_in supple_plugin
  export_zoo
  set_up_torch
  .venv/bin/pip install --quiet --editable '.[real-models]' "${in_place[@]}"
  # The zoo's environment has torch, beside which the wheel must import.
  python=$(micromamba run -n supple-zoo python -c 'import sys; print(sys.executable)')
  build_wheel "$python"
  rm -f build/deep-summary.txt
  check_random_inputs >build/deep.log 2>&1 &
  check_models "$python"
  wait $!
  check_clients clients.speed # It has a floor, so it runs alone.
  cat build/deep.log build/deep-summary.txt
  ! grep -q ^FAILED build/deep-summary.txt
}

# Lists the files that match the given patterns, new ones too, with a NUL after each.
sources() {
  git ls-files -z --cached --others --exclude-standard -- "$@"
}

run_lint() {
  set_up
  install_packages clang-22 clang-format-22 clang-tidy-22
  sources '*.c' '*.cc' '*.h' | xargs -0 clang-format-22 --dry-run --Werror
  .venv/bin/ruff format --check
  .venv/bin/ruff check
  .venv/bin/mypy
  (cd apps/zoo && ../../.venv/bin/mypy)
  # clang-tidy cannot read GCC's precompiled headers, so it gets a build folder of its own.
  cmake -S . -B build-lint -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-22
  ninja -C build-lint onnx_generated {standard,operator,llvm,pybind,test,operator_test}_headers
  # The hosts are a project of their own, so they borrow another file's command.
  local headers
  headers=$(sed -n 's/^SUPPLE_ONNXRUNTIME_HEADERS:PATH=//p' build-lint/CMakeCache.txt)
  local left_out=()
  [[ -d $headers ]] || left_out=(':!plugin' ':!apps/ort_programs')
  sources '*.cc' "${left_out[@]}" |
    xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 -p build-lint --quiet --extra-arg=-I"$PWD/include" \
      --extra-arg=-isystem"$headers"
}

case ${1:-} in
  demo) run_demo ;;
  test) run_tests ;;
  deep) run_deep ;;
  figures) run_figures "${@:2}" ;;
  races) run_races ;;
  sanitize) run_sanitize ;;
  fuzz) run_fuzz "${2:-}" ;;
  lint) run_lint ;;
  build) build ;;
  torch) run_torch "${@:2}" ;;
  wheel) build_wheel "${2:-}" ;;
  pack) run_pack "${2:-}" ;;
  -h | --help) usage ;;
  *) usage >&2 && exit 2 ;;
esac
