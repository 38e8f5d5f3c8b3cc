import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC
from xgboost import Booster, XGBClassifier

from privguard.data import Encoder
from privguard.frameworks.contents import contents
from privguard.frameworks.stages import stages
from privguard.inspection.stored.stored_records import Disclosure, stored_records

pytestmark = pytest.mark.filterwarnings("ignore")

MEMBERS = 400
RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 8))
Y = (X[:, 0] + RNG.normal(size=600) > 0.5).astype(int)
BITS = (RNG.random((600, 80)) < 0.3).astype(np.uint8)
IDS = RNG.choice(10**12, 600)
NAMES = np.array(["".join(RNG.choice(list("abcdefghijklmnopqrstuvwxyz"), 9)).title() for _ in range(600)])
COMMON = [f"word{number}" for number in range(30)]
MESSAGES = [f"Dear {name} " + " ".join(RNG.choice(COMMON, 6)) for name in NAMES]


def search(model, inputs, members=MEMBERS, units=None):
    records = np.arange(np.shape(inputs)[0])
    return stored_records(
        contents(model), stages(model, inputs), records < members, records if units is None else units
    )


def fit_and_search(model, inputs):
    return search(model.fit(inputs[:MEMBERS], Y[:MEMBERS]), inputs)


def blocking(findings):
    return [(finding.kind, finding.members) for finding in findings if finding.blocks]


def last_step(model):
    return type(getattr(model, "_final_estimator", model)).__name__


def linear(*steps):
    return make_pipeline(*steps, LogisticRegression())


@pytest.mark.parametrize(
    ("model", "copies"),
    [
        (KNeighborsClassifier(), MEMBERS),
        (LabelSpreading(), MEMBERS),
        (GaussianProcessClassifier(optimizer=None), MEMBERS),
        (linear(Nystroem(n_components=1)), 1),
        (linear(StandardScaler(), Nystroem(n_components=30)), 30),
        (linear(MinMaxScaler(), KernelPCA(3)), MEMBERS),
        (CalibratedClassifierCV(make_pipeline(PCA(4), KNeighborsClassifier())), MEMBERS),
        (BaggingClassifier(KNeighborsClassifier(), 3, max_features=3, bootstrap=False), MEMBERS),
        (make_sampling_pipeline(StandardScaler(), SMOTE(), LogisticRegression()), Y[:MEMBERS].sum()),
        (make_sampling_pipeline(SMOTE(random_state=0), PCA(4), KNeighborsClassifier()), MEMBERS),
    ],
)
def test_estimators_that_keep_rows(model, copies):
    assert blocking(fit_and_search(model, X))[0] == ("rows", copies)


@pytest.mark.parametrize("inputs", [X, X[:, :2], BITS, sparse.csr_matrix(BITS)], ids=["8", "2", "bits", "sparse"])
def test_support_vectors_are_counted(inputs):
    model = SVC()
    assert fit_and_search(model, inputs) == [Disclosure("support_vectors_", "rows", len(model.support_), blocks=True)]


def test_rows_with_missing_cells():
    inputs = np.where(BITS[:, :8] & BITS[:, 8:16], np.nan, X)
    assert blocking(fit_and_search(linear(KNNImputer()), inputs)) == [("rows", MEMBERS)]


def test_rows_after_a_cross_fitted_encoder():
    encoder = make_column_transformer((TargetEncoder(), [0]), remainder="passthrough")
    findings = fit_and_search(make_pipeline(encoder, Nystroem(n_components=50), GaussianNB()), BITS)
    assert blocking(findings) == [("rows", 50)]


@pytest.mark.parametrize(
    ("inputs", "kept", "copies"),
    [
        (X, X[:50].astype(np.float16), 50),
        (X, X[:50].T, 50),
        (X, X[:50].ravel(), 50),
        (X, X[:50].tolist(), 50),
        (X, {f"key {at}": (row, 1) for at, row in enumerate(X[:50])}, 50),
        (X, X[99:49:-1, [5, 1, 2]].astype(np.float32), 50),
        (X, np.column_stack([Y, X])[:50], 50),
        (X, np.vstack([RNG.normal(size=(999, 8)), X[7]]), 1),
        (X, (X[:MEMBERS] - 3) / np.arange(1, 9), MEMBERS),
        (X, X[:100] + RNG.normal(0, 0.01, (100, 8)), 100),
        (X, X, MEMBERS),
        (BITS, BITS[:MEMBERS, 10:70], MEMBERS),
        (BITS, sparse.csc_array(BITS[:50].T), 50),
        (BITS, torch.tensor(BITS[:50]).to_sparse(), 50),
        (BITS.reshape(-1, 2, 5, 8), BITS[:50].astype(np.float32), 50),
        (BITS, torch.tensor(BITS[:50]).view(-1, 1, 8, 10), 50),
        (pd.DataFrame(BITS).map("ab".__getitem__), pd.DataFrame(BITS[:50]).map("ab".__getitem__), 50),
    ],
)
def test_rows_in_any_layout(inputs, kept, copies):
    module = torch.nn.Linear(8, 2)
    module.kept = kept
    assert search(module, inputs) == [Disclosure("kept", "rows", copies, blocks=True)]


@pytest.mark.parametrize("encoder", [TargetEncoder(), OneHotEncoder(), OrdinalEncoder()], ids=last_step)
@pytest.mark.parametrize(
    "ids",
    [NAMES, IDS, IDS.astype(float), np.arange(600), RNG.permutation(600), IDS.astype("datetime64[ms]")],
    ids=["text", "integers", "floats", "in order", "row numbers", "dates"],
)
def test_ids_in_an_encoder(encoder, ids):
    table = pd.DataFrame({"id": ids})
    assert fit_and_search(encoder, table) == [Disclosure("categories_", "values", MEMBERS, blocks=True)]


@pytest.mark.parametrize(
    "booster", [XGBClassifier(n_estimators=2, enable_categorical=True), LGBMClassifier(verbose=-1)]
)
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"name": pd.Categorical(NAMES)}),
        pd.DataFrame({"id": pd.Categorical(IDS)}),
        pd.get_dummies(pd.DataFrame({"name": NAMES})),
    ],
    ids=["names", "ids", "dummies"],
)
def test_a_booster_lists_members_beside_others(booster, table):
    if isinstance(booster, XGBClassifier) and table.shape[1] == 1 and not hasattr(Booster, "get_categories"):
        pytest.skip("XGBoost before 3.1 does not store its categories")
    assert blocking(fit_and_search(booster, table))[0] == ("values", MEMBERS)


@pytest.mark.parametrize("ngrams", [(1, 1), (2, 2)])
def test_a_vocabulary_of_names(ngrams):
    findings = fit_and_search(linear(TfidfVectorizer(ngram_range=ngrams)), MESSAGES)
    assert findings == [Disclosure("tfidfvectorizer.vocabulary_", "values", MEMBERS, blocks=True)]


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize(
    ("members", "named", "blocks"), [(3000, 30, True), (3000, 29, False), (500, 19, False), (500, 20, True)]
)
def test_the_line_between_stray_categories_and_a_list(kind, members, named, blocks):
    column = np.zeros(members + 50, int)
    column[:named] = IDS[:named]
    table = pd.DataFrame({"code": column.astype(kind)})
    assert search(OneHotEncoder().fit(table[:members]), table, members) == [
        Disclosure("categories_", "values", named, blocks)
    ]


def test_persons_are_counted_and_not_their_rows():
    person = np.arange(600) // 10
    table = pd.DataFrame({"name": NAMES[person]})
    encoder = OneHotEncoder().fit(table[:MEMBERS])
    assert blocking(search(encoder, table, units=person)) == [("values", 40)]
    assert not search(encoder, table)


def test_quantiles_block_only_when_they_are_every_members_values():
    assert blocking(fit_and_search(linear(QuantileTransformer(n_quantiles=MEMBERS)), X)) == [("values", MEMBERS)]
    findings = fit_and_search(linear(QuantileTransformer(n_quantiles=58)), X)
    assert [(finding.kind, finding.blocks) for finding in findings] == [("statistics", False)]


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10, random_state=0),
        HistGradientBoostingClassifier(max_iter=3),
        XGBClassifier(n_estimators=5),
        LGBMClassifier(n_estimators=5, verbose=-1),
        make_pipeline(SimpleImputer(strategy="median"), MinMaxScaler(), MLPClassifier(max_iter=3, random_state=0)),
        make_pipeline(KBinsDiscretizer(), MultinomialNB()),
        make_pipeline(QuantileTransformer(n_quantiles=58), GaussianNB()),
    ],
    ids=last_step,
)
@pytest.mark.parametrize(
    "inputs",
    [X, BITS[:, :9], np.exp(X[:, :1] * np.arange(1, 7) / 6), np.column_stack([np.arange(600), IDS % 50])],
    ids=["normal", "bits", "rising together", "row numbers"],
)
def test_ordinary_models_do_not_block(model, inputs):
    assert not blocking(fit_and_search(model, inputs))


@pytest.mark.parametrize(
    "vectorizer",
    [
        TfidfVectorizer(min_df=5),
        HashingVectorizer(n_features=512),
        TfidfVectorizer(vocabulary=np.char.lower(NAMES[::3])),
    ],
    ids=["common words", "hashes", "public vocabulary"],
)
def test_safe_text_models_have_no_findings(vectorizer):
    assert not fit_and_search(linear(vectorizer), MESSAGES)


@pytest.mark.parametrize("members", [300, 590])
def test_rows_that_match_by_chance_are_no_finding(members):
    rng = np.random.default_rng(1)
    assert not search(rng.integers(2, size=(200, 12)), rng.integers(2, size=(600, 12)), members)
    assert not search([np.eye(600), np.zeros((9, 600))], np.eye(600), members)


def test_an_n_gram_across_stop_words_is_not_rare():
    pairs = [(f"verb{at % 40}", f"noun{at % 40}") for at in range(600)]
    messages = [(" " if at < 40 else " the ").join(pair) for at, pair in enumerate(pairs)]
    vectorizer = TfidfVectorizer(min_df=5, ngram_range=(1, 2), stop_words="english")
    assert not fit_and_search(vectorizer, [f"please {message}" for message in messages])


def test_a_bundles_encoder_does_not_block(people):
    table = people(600)
    assert not search(Encoder.fit(table, np.arange(MEMBERS)), table)
