name: supple-clients
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The Python that Supple's extension module is built for.
  - python=3.11
  - numpy=2.4.6
  - pytorch-cpu=2.13.0
  - pip
  - pip:
      - chromadb==1.5.9
      - fastembed==0.10.1
      - faster-whisper==1.2.1
      - kokoro-onnx==0.6.1
      - magika==1.0.3
      - ml_dtypes==0.7.0
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - optimum==2.1.0
      - optimum-onnx==0.1.0
      - sentence-transformers==5.7.0
      - sherpa-onnx==2.0.4
      - transformers==4.57.6
