"""Libraries that embed and rank texts."""

from pathlib import Path
from typing import Any

import numpy as np

from .material import QUERY, TEXTS, minilm
from .runner import Results


def chroma_embedder(folder: Path) -> Any:
    """The class behind chromadb's default embedder, with its model in `folder`."""
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = minilm(folder).parent
    return ONNXMiniLM_L6_V2


def chromadb(folder: Path) -> Results:
    from chromadb import EphemeralClient

    chroma_embedder(folder)
    collection = EphemeralClient().create_collection("texts")
    collection.add(ids=[str(index) for index in range(len(TEXTS))], documents=TEXTS)
    yield "embeddings", np.array(collection.get(include=["embeddings"])["embeddings"])
    yield "nearest", collection.query(query_texts=[QUERY], n_results=1)["documents"][0][0]


def fastembed(folder: Path) -> Results:
    from fastembed import TextEmbedding

    model = TextEmbedding(
        "sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(minilm(folder))
    )
    yield "embeddings", np.array(list(model.embed(TEXTS, batch_size=3)))
    yield "query", np.array(list(model.query_embed(QUERY)))


def sentence_transformers(folder: Path) -> Results:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    from .optimum import exported

    model = SentenceTransformer(str(minilm(folder)), backend="onnx")
    yield "embeddings", model.encode(TEXTS, batch_size=3)
    ranker = CrossEncoder(str(exported(folder, "ranker")), backend="onnx")
    yield "scores", ranker.predict([(QUERY, text) for text in TEXTS])
