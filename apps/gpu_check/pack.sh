#!/usr/bin/env bash
# Packs a build for Python 3.12 with the check, as dist/supple-gpu-check.tar.gz. `./dev.sh pack`
# makes the build and runs this.
set -euo pipefail
build=$(realpath "${1:?usage: pack.sh BUILD}")
cd "$(dirname "$0")/../.."

# Of the archive and the checkout together, since both may have to travel.
most_bytes=$((64 << 20))
archive=dist/supple-gpu-check.tar.gz
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
root=$staging/supple-gpu-check

# The tests read files from all over the checkout. Git also lists those that were just deleted.
mkdir -p "$root" dist
git ls-files -z --cached --others --exclude-standard |
  tar --create --null --ignore-failed-read --files-from - | tar --extract --directory "$root"
checkout_bytes=$(du --summarize --bytes "$root" | cut -f 1)

mv "$root/python/supple" "$root"
cp -r .venv/lib/python*/site-packages/supple-*.dist-info "$root"
for component in python vm compiler licenses; do
  cmake --install "$build" --component $component --prefix "$root/supple" --strip >/dev/null
done
# The compiler looks in its own folder first. Any machine has the other libraries that it needs.
ldd "$build/libsupple_compiler.so" | awk '/libprotobuf|libzstd/ { print $3 }' |
  xargs cp --target-directory "$root/supple/lib"

# The tests take what they expect from onnx, so they get this release, and its suite as computed here.
onnx=onnx==$(.venv/bin/python -c 'import onnx; print(onnx.__version__)')
[[ -d $build/$onnx ]] || .venv/bin/pip install --quiet --no-compile --no-deps --python-version 3.12 \
  --only-binary :all: --target "$build/$onnx" "$onnx"
cp -r "$build/$onnx" "$root/for_tests"
suite='import onnx_suite; onnx_suite.names(); print(onnx_suite.PATH)'
cp "$(PYTHONPATH=tests/python .venv/bin/python -c "$suite")" "$root/for_tests/onnx_suite"

# Any machine can unpack gzip's format.
tar --create --directory "$staging" supple-gpu-check | pigz >"$archive"
bytes=$(stat --format %s "$archive")
echo "$archive: $((bytes >> 20)) MiB, and $(((bytes + checkout_bytes) >> 20)) with the checkout"
if ((bytes + checkout_bytes > most_bytes)); then
  echo "pack.sh: together they must fit $((most_bytes >> 20)) MiB" >&2
  exit 1
fi
