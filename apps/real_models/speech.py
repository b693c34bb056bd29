"""Scenarios that make, detect and transcribe speech."""

import json
from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from . import material
from .material import SENTENCES, Floats
from .runner import Results

RATE = 16000


def piper(folder: Path) -> Results:
    """The piper-tts package, unchanged. The audio's length follows from predicted durations."""
    voice = material.open_voice()
    for sentence, length_scale in zip(SENTENCES, (1.5, 1, 1, 0.8), strict=True):
        yield f"{len(sentence)} characters", material.speak(voice, sentence, length_scale)


def silero_vad(folder: Path) -> Results:
    """Streams of speech between silences, in chunks, each with the state that the last one left."""
    model = material.package_file(folder, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx")
    session = onnxruntime.InferenceSession(model)
    for rate, streams in ((16000, 1), (8000, 1), (16000, 3)):
        chunk, context = rate * 32 // 1000, rate * 4 // 1000
        clips = material.speech(folder, rate)[-streams:]
        audio = np.stack([np.pad(clip, (rate, 12 * rate - len(clip))) for clip in clips])
        state = np.zeros((2, streams, 128), np.float32)
        probabilities = []
        for end in range(context + chunk, audio.shape[1], chunk):
            window = audio[:, end - chunk - context : end]
            feed = {"input": window, "state": state, "sr": np.array(rate)}
            probability, state = session.run(None, feed)
            probabilities.append(probability)
        label = f"{streams} at {rate} Hz"
        yield f"{label}: probabilities", np.hstack(probabilities)
        yield f"{label}: state", state
        yield f"{label}: chunks of speech", str((np.hstack(probabilities) > 0.5).sum(axis=1))


def wav2vec2(folder: Path) -> Results:
    session = onnxruntime.InferenceSession(folder / "wav2vec2.onnx")
    vocabulary = Path(hf_hub_download("facebook/wav2vec2-base-960h", "vocab.json")).read_text()
    letters = {number: letter for letter, number in json.loads(vocabulary).items()}
    for clip in material.speech(folder, RATE)[:3]:
        (logits,) = session.run(None, {"input_values": ((clip - clip.mean()) / clip.std())[None]})
        text = "".join(letters[best] for best, _ in groupby(logits[0].argmax(axis=1)) if best)
        yield f"{len(clip)} samples: logits", logits
        yield f"{len(clip)} samples: text", text.replace("|", " ")


def whisper(folder: Path) -> Results:
    """Predicts each token of the true transcript from those before it."""
    session = onnxruntime.InferenceSession(folder / "whisper.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download("openai/whisper-tiny", "tokenizer.json"))
    tokenizer.enable_padding()
    prompt = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    clips = material.speech(folder, RATE)
    for batch in ([0], [1, 2], [3]):
        texts = [f"{prompt} {SENTENCES[number]}" for number in batch]
        encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
        feed = {
            "input_features": np.stack([_log_mel(clips[number]) for number in batch]),
            "decoder_input_ids": [each.ids for each in encodings],
            "decoder_attention_mask": [each.attention_mask for each in encodings],
        }
        (logits,) = session.run(None, feed)
        yield f"sentences {batch}: logits", logits
        yield f"sentences {batch}: text", tokenizer.decode(logits[-1, 3:].argmax(axis=1))


def _log_mel(clip: Floats) -> Floats:
    """Whisper's input: 80 bands of Slaney's mel scale, for 30 seconds in 3000 frames."""
    audio = np.pad(np.pad(clip, (0, 30 * RATE - len(clip))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(audio, 400)[::160][:3000]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:400])) ** 2

    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    triangles = np.lib.stride_tricks.sliding_window_view(edges, 3)
    hertz = np.fft.rfftfreq(400, 1 / RATE)
    filters = np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles])

    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.asarray(np.maximum(levels, levels.max() - 8) / 4 + 1, np.float32)
