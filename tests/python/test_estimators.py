"""Estimators and pipelines as their converters write them by default, beside ONNX Runtime.

Each is compiled once. It then gets new rows with NaN, unseen categories and empty strings, one row,
and none.
"""

from typing import NamedTuple

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pandas
import pytest
import xgboost
from onnxmltools.convert.common import data_types as booster_types
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline, make_union

import supple

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
CITIES = ["Köln", "東京", "New York", "", "x"]


def numbers(count, gaps=0.0):
    """The last two columns are categories, as whole numbers."""
    x = RANDOM.standard_normal((count, 6)).round(1)
    x[:, 4:] = RANDOM.integers(0, 12 if gaps else 10, (count, 2))
    return np.where(RANDOM.random(x.shape) < gaps, np.nan, x).astype(np.float32)


def frame(x, unseen=()):
    cities = RANDOM.choice([*CITIES, *unseen], (2, len(x)))
    columns = {"price": x[:, 0], "size": x[:, 1], "code": np.nan_to_num(x[:, 4]).astype(np.int64)}
    named = {
        name: pandas.Series(each, dtype=object)
        for name, each in zip(("city", "home"), cities, strict=True)
    }
    return pandas.DataFrame(columns | named)


X = numbers(400)
GAPS = np.where(RANDOM.random(X.shape) < 0.05, np.nan, X).astype(np.float32)
FRAME = frame(GAPS)
VALUE = X[:, 0] + X[:, 1] * X[:, 2] + np.isin(X[:, 4], [1, 4, 5, 8]) - 0.4
BINARY = (VALUE > 0).astype(int)
GRADE = np.clip(VALUE + 2, 0, 3).astype(int)
NAME = np.array(["low", "mittel", "高", ""])[GRADE]
PAIR = np.column_stack([VALUE, X[:, 3]])


class Case(NamedTuple):
    estimator: object
    y: object = None
    x: object = X
    fitting: dict | None = None


def columns(*encoders):
    filled = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    return compose.make_column_transformer((filled, ["price", "size"]), *encoders)


def one_hot():
    return preprocessing.OneHotEncoder(handle_unknown="ignore")


def ordinal():
    return preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


FEW = {"n_estimators": 15, "random_state": 0}
LIGHT = FEW | {"verbose": -1, "n_jobs": 1, "min_child_samples": 5}
CATEGORIES = {"categorical_feature": [4, 5]}
GROUPS = {"group": [20] * 20}
DICTS = [
    {str(city): 1.0, "price": float(row[0])} for city, row in zip(FRAME["city"], X, strict=True)
]

CASES = {
    "decision_tree": Case(tree.DecisionTreeClassifier(random_state=0), NAME, GAPS),
    "random_forest_binary": Case(ensemble.RandomForestClassifier(10, random_state=0), BINARY, GAPS),
    "random_forest_strings": Case(ensemble.RandomForestClassifier(**FEW), NAME),
    "random_forest_two_targets": Case(ensemble.RandomForestRegressor(**FEW), PAIR),
    "extra_trees": Case(ensemble.ExtraTreesClassifier(**FEW), GRADE),
    "gradient_boosting_binary": Case(ensemble.GradientBoostingClassifier(**FEW), BINARY),
    "gradient_boosting_classes": Case(ensemble.GradientBoostingClassifier(**FEW), NAME),
    "gradient_boosting_regressor": Case(ensemble.GradientBoostingRegressor(**FEW), VALUE),
    "histogram_boosting": Case(ensemble.HistGradientBoostingClassifier(max_iter=10), GRADE, GAPS),
    "ada_boost": Case(ensemble.AdaBoostClassifier(n_estimators=5, random_state=0), GRADE),
    "ada_boost_regressor": Case(ensemble.AdaBoostRegressor(n_estimators=5, random_state=0), VALUE),
    "bagging": Case(ensemble.BaggingClassifier(n_estimators=4, random_state=0), BINARY),
    "isolation_forest": Case(ensemble.IsolationForest(n_estimators=4, random_state=0)),
    "voting": Case(
        ensemble.VotingRegressor([("a", linear_model.Ridge()), ("b", tree.ExtraTreeRegressor())]),
        VALUE,
    ),
    "stacking": Case(
        ensemble.StackingClassifier(
            [("a", naive_bayes.GaussianNB()), ("b", tree.DecisionTreeClassifier(max_depth=3))]
        ),
        GRADE,
    ),
    "lightgbm_ranker": Case(lightgbm.LGBMRanker(**LIGHT), GRADE, GAPS, GROUPS),
    "lightgbm_binary": Case(lightgbm.LGBMClassifier(**LIGHT), BINARY, GAPS),
    "lightgbm_strings": Case(lightgbm.LGBMClassifier(**LIGHT), NAME),
    "lightgbm_categories": Case(
        lightgbm.LGBMRegressor(min_data_per_group=5, cat_smooth=1, **LIGHT), VALUE, GAPS, CATEGORIES
    ),
    "lightgbm_poisson": Case(lightgbm.LGBMRegressor(objective="poisson", **LIGHT), GRADE),
    "xgboost_binary": Case(xgboost.XGBClassifier(n_jobs=1, **FEW), BINARY, GAPS),
    "xgboost_classes": Case(xgboost.XGBClassifier(n_jobs=1, **FEW), GRADE, GAPS),
    "xgboost_regressor": Case(xgboost.XGBRegressor(n_jobs=1, **FEW), VALUE, GAPS),
    "xgboost_forest": Case(xgboost.XGBRFClassifier(n_jobs=1, **FEW), BINARY),
    "logistic_binary": Case(linear_model.LogisticRegression(), BINARY),
    "logistic_strings": Case(linear_model.LogisticRegression(), NAME),
    "ridge_two_targets": Case(linear_model.Ridge(), PAIR),
    "ridge_classifier": Case(linear_model.RidgeClassifier(), BINARY),
    "sgd": Case(linear_model.SGDClassifier("log_loss", random_state=0), GRADE),
    "linear_svc": Case(svm.LinearSVC(), GRADE),
    "svc": Case(svm.SVC(), NAME),
    "svc_probabilities": Case(svm.SVC(probability=True, random_state=0), GRADE),
    "nu_svc_binary": Case(svm.NuSVC(kernel="poly", probability=True, random_state=0), BINARY),
    "svr": Case(svm.SVR(), VALUE),
    "one_class_svm": Case(svm.OneClassSVM()),
    "perceptron_layers": Case(
        make_pipeline(
            preprocessing.StandardScaler(),
            neural_network.MLPClassifier((8,), max_iter=30, random_state=0),
        ),
        NAME,
    ),
    "naive_bayes": Case(naive_bayes.BernoulliNB(), GRADE),
    "discriminant": Case(discriminant_analysis.LinearDiscriminantAnalysis(), GRADE),
    "neighbours": Case(
        neighbors.KNeighborsClassifier(), GRADE, X + RANDOM.random(X.shape, np.float32)
    ),
    "k_means": Case(make_pipeline(decomposition.PCA(3), cluster.KMeans(4, random_state=0))),
    "mixture": Case(mixture.GaussianMixture(2, random_state=0)),
    "calibrated": Case(calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2), BINARY),
    "one_against_rest": Case(
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()), GRADE
    ),
    "several_outputs": Case(multioutput.MultiOutputRegressor(svm.LinearSVR(random_state=0)), PAIR),
    "scalers": Case(
        make_union(
            preprocessing.RobustScaler(),
            preprocessing.MinMaxScaler(),
            preprocessing.MaxAbsScaler(),
            preprocessing.Normalizer(),
        )
    ),
    "bins": Case(
        make_pipeline(
            impute.SimpleImputer(strategy="median"),
            preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
        ),
        x=GAPS,
    ),
    "selection": Case(
        make_pipeline(
            impute.SimpleImputer(),
            preprocessing.PolynomialFeatures(),
            feature_selection.SelectKBest(k=5),
            preprocessing.Binarizer(),
        ),
        BINARY,
    ),
    "one_hot_logistic": Case(
        make_pipeline(
            columns((one_hot(), ["city", "home"]), (one_hot(), ["code"])),
            linear_model.LogisticRegression(),
        ),
        NAME,
        FRAME,
    ),
    "ordinal_forest": Case(
        make_pipeline(
            columns((ordinal(), ["city", "home"])), ensemble.RandomForestRegressor(**FEW)
        ),
        VALUE,
        FRAME,
    ),
    "target_encoder": Case(
        make_pipeline(columns((preprocessing.TargetEncoder(), ["city"])), linear_model.Ridge()),
        VALUE,
        FRAME,
    ),
    "imputed_strings": Case(
        columns(
            (
                make_pipeline(
                    impute.SimpleImputer(missing_values="", strategy="most_frequent"), one_hot()
                ),
                ["city"],
            )
        ),
        x=FRAME,
    ),
    "dict_vectorizer": Case(
        make_pipeline(
            feature_extraction.DictVectorizer(sparse=False), linear_model.LogisticRegression()
        ),
        BINARY,
        DICTS,
    ),
}


def converted(case):
    fitted = case.estimator.fit(case.x, case.y, **case.fitting or {})
    if case.x is DICTS:
        kind = data_types.DictionaryType(
            data_types.StringTensorType([1]), data_types.FloatTensorType([1])
        )
        return to_onnx(fitted, initial_types=[("X", kind)])
    if not isinstance(fitted, lightgbm.LGBMModel | xgboost.XGBModel):
        # The converter refuses its own default for this one.
        opsets = {"": 21, "ai.onnx.ml": 3} if isinstance(fitted, ensemble.IsolationForest) else None
        return to_onnx(fitted, case.x[:1], target_opset=opsets)
    is_light = isinstance(fitted, lightgbm.LGBMModel)
    convert = onnxmltools.convert_lightgbm if is_light else onnxmltools.convert_xgboost
    return convert(fitted, initial_types=[("X", booster_types.FloatTensorType([None, 6]))])


def requests(case):
    """A single row comes first, and no rows last."""
    if case.x is DICTS:
        return [{"X": each} for each in (DICTS[0], {"Paris": 1.0, "": 1.0}, {"price": np.nan})]
    x = numbers(150, 0.03)
    if case.x is not FRAME:
        return [{"X": rows} for rows in (case.x[:1], case.x, x, x[:0])]
    table = frame(x, ["Paris", "köln"])
    return [
        {name: rows[[name]].to_numpy() for name in table} for rows in (table[:1], table, table[:0])
    ]


def assert_same(got, want):
    if isinstance(want, list):
        assert [list(each) for each in got] == [list(each) for each in want]
        got, want = (np.float32([list(each.values()) for each in side]) for side in (got, want))
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f":
        peak = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, 1e-4, 1e-5 * peak)
    else:
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnx_runtime(name):
    model = converted(CASES[name]).SerializeToString()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    peer = onnxruntime.InferenceSession(model, settings)
    vm = supple.VM(supple.compile(model), threads=2, checked=True)
    for request in requests(CASES[name]):
        inputs = {port.name: request[port.name] for port in peer.get_inputs()}
        try:
            expected = peer.run(None, inputs)
        except InvalidArgument as error:
            # Its ArrayFeatureExtractor refuses to pick the labels of no rows.
            assert "num_indices = 0" in str(error)
            expected = [each[:0] for each in expected]
        for got, want in zip(vm.run(inputs).values(), expected, strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("y", [BINARY, GRADE])
def test_the_leaves_that_rows_reach(y):
    forest = ensemble.RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, y)
    model = to_onnx(forest, X[:1], options={"zipmap": False, "decision_leaf": True})
    *_, leaves = supple.VM(supple.compile(model)).run({"X": X}).values()
    np.testing.assert_array_equal(leaves, forest.apply(X))
