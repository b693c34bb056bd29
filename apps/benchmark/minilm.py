"""The sentence encoder all-MiniLM-L6-v2, from the Hugging Face hub, and text to give it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from .engines import Arrays

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

# Each sentence has one other, in some batch, that means about the same.
BATCHES = [
    ["How do I reset my password?"],
    [
        "A cat is asleep on the sofa.",
        "The train to Berlin leaves at noon.",
        "I forgot my login and need to set a new password.",
    ],
    [
        "A kitten naps on the couch.",
        "The central bank raised interest rates again to bring inflation down.",
        "Heavy rain is expected along the coast tomorrow.",
        "Whisk the eggs with the sugar, fold in the flour, and bake the cake for half an hour.",
        "At twelve o'clock a train departs for Berlin.",
    ],
    [
        "Forecasters warn of storms and downpours near the sea on the coming day.",
        "Borrowing gets dearer as policymakers lift rates to fight rising prices.",
        "To make a sponge cake, beat eggs and sugar until they are pale, add the flour a spoonful "
        "at a time, pour the batter into a buttered tin, and leave it in a hot oven for thirty "
        "minutes, until a skewer comes out clean.",
        "The compiler turns a neural network into machine code once, and that code then serves "
        "inputs of any size, from a single word to many pages of text, without any padding.",
        "A model is compiled one time and runs on inputs of every length.",
        "The home team won the match with a goal in the last minute.",
        "A late strike gave the hosts victory in the football game.",
    ],
]


def fetch() -> tuple[Path, Tokenizer]:
    """Downloads the model and its tokenizer, or finds them in the hub's cache."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    # The file asks for 128 tokens always; a batch needs only as many as its longest sentence.
    tokenizer.enable_padding()
    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx")), tokenizer


def encode(tokenizer: Tokenizer, sentences: Sequence[str]) -> Arrays:
    """The model's inputs for one batch."""
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }
