"""A pretrained language model, as onnxruntime-genai's builder exports it for the CPU."""

import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download


def write(root: Path) -> None:
    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct")
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source, "-e", "cpu"]
    for precision in ("fp32", "int4"):
        folder = root / f"smollm2_{precision}"
        print(f"exporting {folder.name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            options = ["-o", str(folder), "-p", precision, "-c", f"{scratch}/cache"]
            command = [*builder, *options, "--extra_options", "hf_token=false"]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"the builder failed on {folder.name}:\n{done.stderr}")
