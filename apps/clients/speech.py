"""Libraries that speak, and that find speech."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .material import TEXTS, kokoro_model, kokoro_voices
from .runner import Results

_WINDOW, _HOP = 1024, 256
_FLOOR = 1e-3  # of the loudest bin


def _kokoro(folder: Path) -> Any:
    import onnxruntime
    from kokoro_onnx import Kokoro

    session = onnxruntime.InferenceSession(kokoro_model(), providers=["CPUExecutionProvider"])
    return Kokoro.from_session(session, str(kokoro_voices(folder)))


def recording(folder: Path) -> NDArray[np.float32]:
    """A sentence at 16 kHz, with a second of silence on each side. It is spoken only once."""
    if not (path := folder / "recording.npy").exists():
        audio, rate = _kokoro(folder).create(TEXTS[1], "average")
        length = len(audio) * 16000 // rate
        np.save(path, np.pad(np.fft.irfft(np.fft.rfft(audio), length) * 16000 / rate, 16000))
    return np.asarray(np.load(path), np.float32)


def decibels(audio: NDArray[np.float32]) -> NDArray[np.float64]:
    frames = np.lib.stride_tricks.sliding_window_view(audio, _WINDOW)[::_HOP]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW)))
    return np.asarray(20 * np.log10(magnitudes + _FLOOR * magnitudes.max()))


def kokoro(folder: Path) -> Results:
    """Spectrograms, since the last bit of a pitch changes the phase of all that follows."""
    speaker = _kokoro(folder)
    for index, text in enumerate(TEXTS[:3]):
        yield f"sentence {index}", decibels(speaker.create(text, "average", trim=False)[0])


def faster_whisper(folder: Path) -> Results:
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = recording(folder)
    yield "speech", str(get_speech_timestamps(audio))
    yield "probabilities", get_vad_model()(audio[: len(audio) // 512 * 512])
