#!/usr/bin/env bash
# Packs a wheel for Python 3.12 with the check, as dist/supple-gpu-check.tar.xz. `./dev.sh pack`
# builds the wheel and runs this.
set -euo pipefail
wheel=$(realpath "${1:?usage: pack.sh WHEEL}")
cd "$(dirname "$0")/../.."

most_bytes=60000000
archive=dist/supple-gpu-check.tar.xz
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
root=$staging/supple-gpu-check

.venv/bin/python -m zipfile --extract "$wheel" "$root"
git ls-files -z -- apps/{__init__.py,benchmark,demo,gpu_check,zoo} tests/{data,fuzz,python} vm/cuda \
  pyproject.toml | xargs -0 cp --parents --target-directory "$root"
cp -r .venv/lib/python*/site-packages/onnx/backend/test/data/node "$root/onnx_suite"

# What the check and the zoo import besides PyTorch and onnx. torchvision fits only one version of
# PyTorch, so it cannot be brought along.
vendor() {
  .venv/bin/pip install --quiet --no-compile --python-version 3.12 --only-binary :all: \
    --platform "manylinux_2_28_$(uname -m)" --platform "manylinux2014_$(uname -m)" \
    --no-warn-conflicts --target "$root/vendor" "$@"
}
vendor ml_dtypes onnxruntime==1.32.0 onnxscript==0.5.6 onnx_ir==0.1.12 'pytest>=9,<10' \
  transformers==5.17.0
vendor --no-deps timm==1.0.27
# PyTorch and onnx bring these, or nothing here uses them.
rm -rf "$root"/vendor/{bin,google,numpy.libs,onnxruntime/capi/libonnxruntime.so*} \
  "$root"/vendor/{hf_xet,mpmath,numpy,onnx,protobuf,sympy}{,-*}

mkdir -p dist
tar --create --directory "$staging" supple-gpu-check | xz --threads 0 >"$archive"
bytes=$(stat --format %s "$archive")
echo "$archive: $((bytes / 1000000)) MB"
if ((bytes >= most_bytes)); then
  echo "pack.sh: the archive must stay under $((most_bytes / 1000000)) MB" >&2
  exit 1
fi
