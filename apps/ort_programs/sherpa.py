"""Runs the sherpa-onnx package alone and with the forwarding library preloaded, and compares them.

It speaks with a piper voice, and detects that speech with Silero's model.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə kəmpˈaɪlɚ ɹˈʌnz ˈɛvɹi ʃˈeɪp, ænd ðə pɹˈoʊɡɹæm stˈeɪz æz ɪɾ ˈɪz."
DETECTOR = "silero_vad/data/silero_vad.onnx"
TOLERANCE = 1e-3
"""Of the largest sample."""
ROUNDS = 3


def prepare(folder: Path) -> None:
    """Gives the voice the metadata and the list of tokens that sherpa-onnx reads."""
    import onnx
    from huggingface_hub import hf_hub_download

    model, described = (
        Path(hf_hub_download("rhasspy/piper-voices", name)) for name in (VOICE, f"{VOICE}.json")
    )
    config, voice = json.loads(described.read_bytes()), onnx.load(model)
    facts = {"model_type": "vits", "comment": "piper", "language": "English", "voice": "en-us"}
    facts |= {"n_speakers": "1", "sample_rate": str(config["audio"]["sample_rate"])}
    onnx.helper.set_model_props(voice, facts)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(voice, folder / "voice.onnx")
    tokens = (f"{token} {ids[0]}\n" for token, ids in config["phoneme_id_map"].items())
    (folder / "tokens.txt").write_text("".join(tokens), encoding="utf-8")
    if not (folder / DETECTOR).exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*install, "--target", folder, "silero-vad==6.3"], check=True)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    result, times = work(), []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return result, statistics.median(times)


def use_sherpa(folder: Path, threads: int) -> None:
    """All that a user of the package would write. The noise is off, so that runs are alike."""
    import sherpa_onnx

    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        str(folder / "voice.onnx"),
        tokens=str(folder / "tokens.txt"),
        noise_scale=0,
        noise_scale_w=0,
    )
    models = sherpa_onnx.OfflineTtsModelConfig(vits=vits, num_threads=threads)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(models))
    request = sherpa_onnx.GenerationConfig()
    request.phoneme_codepoints = [list(map(ord, PHONEMES))]
    audio, speaking = timed(lambda: speaker.generate("", request))

    silero = sherpa_onnx.SileroVadModelConfig(str(folder / DETECTOR))
    detector = sherpa_onnx.VadModel.create(sherpa_onnx.VadModelConfig(silero_vad=silero))
    samples = np.pad(np.asarray(audio.samples, np.float32), audio.sample_rate)
    positions = np.arange(0, len(samples), audio.sample_rate / 16000)
    heard = np.tile(np.interp(positions, np.arange(len(samples)), samples), 8).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(heard, detector.window_size())[::512]
    chunks = windows.tolist()

    def detect() -> list[bool]:
        detector.reset()
        return list(map(detector.is_speech, chunks))

    is_speech, detecting = timed(detect)
    np.savez(folder / "result", audio=samples, is_speech=is_speech, seconds=[speaking, detecting])


def result_of(arguments: list[str], folder: Path, **variables: str) -> dict[str, Any]:
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | variables
    subprocess.run([sys.executable, __file__, *arguments], env=environment, check=True)
    return dict(np.load(folder / "result.npz"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives the models")
    parser.add_argument("--threads", type=int, default=2, help="for speaking")
    parser.add_argument("--as-client", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_client:
        use_sherpa(args.folder, args.threads)
        return 0

    from supple import ep

    prepare(args.folder)
    client, ratios = [*sys.argv[1:], "--as-client"], []
    for _ in range(ROUNDS):
        alone = result_of(client, args.folder)
        forwarded = result_of(client, args.folder, LD_PRELOAD=ep.get_forwarding_library_path())
        ratios.append(alone["seconds"] / forwarded["seconds"])
    for task, seconds, ratio in zip(
        ("speaking", "detecting"), alone["seconds"], np.median(ratios, axis=0), strict=True
    ):
        print(f"{task}: {seconds * 1e3:.0f} ms alone, and {ratio:.2f} times as fast with Supple")
    error = np.abs(forwarded["audio"] - alone["audio"]).max() / np.abs(alone["audio"]).max()
    differing = np.count_nonzero(forwarded["is_speech"] != alone["is_speech"])
    print(f"the samples differ by {error:.1e} of the largest")
    speech = alone["is_speech"]
    print(f"{speech.sum()} of {speech.size} windows are speech; {differing} differ")
    return int(not error <= TOLERANCE or differing > 0)


if __name__ == "__main__":
    sys.exit(main())
