"""Tree ensembles and a linear pipeline, trained on random rows, converted with default options."""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import compose, ensemble, linear_model, pipeline, preprocessing

from .layout import write_inputs

ROWS = (1, 100, 2000)
FEATURES = 40


def write(root: Path) -> None:
    def save(name: str, model: onnx.ModelProto, **columns: Any) -> None:
        input_sets = ({key: rows[:count] for key, rows in columns.items()} for count in ROWS)
        onnx.save(model, write_inputs(root / name, input_sets))

    random = np.random.default_rng(0)
    x = random.standard_normal((4000, FEATURES), np.float32)
    score = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3:10].sum(axis=1) / 3
    label, grade = (score > 0).astype(int), np.clip(score + 2, 0, 4).astype(int)

    gaps = np.where(random.random(x.shape) < 0.05, np.nan, x).astype(np.float32)
    types = [("X", FloatTensorType([None, FEATURES]))]
    ranker = lightgbm.LGBMRanker(n_estimators=300, verbose=-1).fit(gaps, grade, group=[40] * 100)
    save("lightgbm_ranker", onnxmltools.convert_lightgbm(ranker, initial_types=types), X=gaps)
    booster = xgboost.XGBClassifier(n_estimators=200).fit(gaps, label)
    save("xgboost_classifier", onnxmltools.convert_xgboost(booster, initial_types=types), X=gaps)
    forest = ensemble.RandomForestRegressor(50, max_depth=14, random_state=0).fit(x, score)
    save("random_forest", to_onnx(forest, x[:1]), X=x)

    countries = random.choice(["de", "fr", "us", "日本"], len(x))
    table = pandas.DataFrame({"price": x[:, 0], "country": countries}).astype({"country": object})
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), ["price"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["country"]),
    )
    linear = pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(table, label)
    converted = to_onnx(linear, table[:1], options={"zipmap": False})
    save("onehot_logistic", converted, price=x[:, :1], country=countries[:, None])
