# For the tests, the benchmark and the tutorials that need PyTorch. dev.sh makes it in build-torch/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The Python that Supple's extension module is built for.
  - python=3.11
  - numpy=2.4.6
  # The newest pair that conda-forge has. PyPI's torch brings several GB of CUDA.
  - pytorch-cpu=2.13.0
  - torchvision=0.28.0
  - pillow=12.3.0
  - pip
  - pip:
      - ipykernel==7.4.0
      - matplotlib==3.11.2
      - ml_dtypes==0.5.4
      - nbclient==0.11.0
      - onnx==1.24.0
      - onnx-ir==1.2.0
      - onnxruntime==1.32.0
      - onnxruntime-genai==0.18.0
      - onnxscript==0.7.2
      - pytest==9.2.0
      - scikit-image==0.26.0
      - timm==1.0.32
      - transformers==5.27.1
