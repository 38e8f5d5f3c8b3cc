"""A user's estimator gets exactly what it trained on."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from xgboost import XGBClassifier

import privguard
from privguard.models.adoption import adopt
from privguard.settings.audit import AuditSettings

QUICK = {"models": 4, "attack": "lira", "progress": False}


def failed(report):
    return [check.name for check in report.checks if not check.passed]


def codes():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)


def percent_as_number(table):
    return table.apply(lambda column: column.str.rstrip("%").astype(float)).fillna(-1)


def day_of_year(table):
    return table.apply(lambda column: column.dt.dayofyear).fillna(-1)


def random_columns(rng, rows, date_format):
    """By name, a column as its owner holds it and the step that reads it."""
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=rows), "D"))
    whole = pd.Series(rng.integers(120, size=rows))
    return {
        "joined": (days.dt.strftime(date_format), codes()),
        "stamp": (days, FunctionTransformer(day_of_year)),
        "zip": (whole.map("{:05d}".format), OneHotEncoder(handle_unknown="ignore", sparse_output=False)),
        "ward": (whole % 7, codes()),
        "grade": (whole.map("{}.50".format), codes()),
        "rate": (whole.map("{}%".format), codes()),
        "share": (whole.map("{}%".format), FunctionTransformer(percent_as_number)),
        "price": (whole.map("${:,}00".format), codes()),
        "answer": (pd.Series(rng.choice(["None", "NA", "some", "?"], rows)), codes()),
        "flag": (whole > 50, codes()),
    }


@pytest.mark.parametrize("seed", range(6))
def test_files_give_the_same_audit_as_the_frames_that_were_saved(seed, tmp_path):
    """Over the seeds, each column comes with gaps and without, and the dates in each format."""
    rng = np.random.default_rng(seed)
    columns = random_columns(rng, 500, ["%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y"][seed % 3])
    chosen = np.roll(list(columns), -2 * seed)[:4].tolist()
    table = pd.DataFrame({name: columns[name][0] for name in chosen} | {"size": rng.normal(size=500)})
    for name in {*chosen[:2], "size"} - {"flag"}:
        table[name] = table[name].mask(rng.random(500) < 0.1)
    steps = make_column_transformer(*((columns[name][1], [name]) for name in chosen), (SimpleImputer(), ["size"]))
    labels = rng.choice(["no", "yes"], 500)
    model = make_pipeline(steps, ExtraTreesClassifier(5, min_samples_leaf=2)).fit(table[:300], labels[:300])
    frames = table.assign(y=labels)[:300], table.assign(y=labels)[300:]
    files = tmp_path / "in.csv", tmp_path / "out.csv"
    for frame, file in zip(frames, files, strict=True):
        frame.to_csv(file, index=False, sep=",;\t"[seed % 3])
    from_frames, from_files = (privguard.audit(model, *sides, label="y", **QUICK) for sides in (frames, files))
    assert from_frames.point().train_accuracy.value == pytest.approx(model.score(table[:300], labels[:300]))
    assert from_files.point() == from_frames.point()
    assert failed(from_files) == failed(from_frames)


@pytest.mark.parametrize("reading", [{}, {"skipinitialspace": True, "na_values": "?"}])
def test_a_pipeline_gets_a_file_as_its_owner_read_it(reading, tmp_path):
    jobs = np.resize(["Clerk", "?", "None", "Cook", "Cook"], 60)
    file = tmp_path / "t.csv"
    file.write_text("age,job,y\n" + "".join(f"{age}, {job},{age % 2}\n" for age, job in enumerate(jobs)))
    theirs = pd.read_csv(file, **reading).drop(columns="y")
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    pipeline = make_pipeline(make_column_transformer((encoder, ["job"]), remainder="passthrough"), LogisticRegression())
    pipeline.fit(theirs, (jobs == "Cook").astype(int))
    ours = adopt(pipeline, AuditSettings(members=file, non_members=file, label="y")).inputs
    np.testing.assert_allclose(pipeline.predict_proba(ours[:60]), pipeline.predict_proba(theirs))


def test_references_read_the_columns_that_a_selector_by_type_picked(people, tmp_path):
    table = people(900).astype({"job": "category", "town": "category"})
    steps = make_column_transformer((codes(), make_column_selector(dtype_include="category")), remainder="passthrough")
    model = make_pipeline(steps, ExtraTreesClassifier(5)).fit(table[:500].drop(columns="income"), table.income[:500])
    table[:500].to_csv(tmp_path / "in.csv", index=False)
    table[500:].to_csv(tmp_path / "out.csv", index=False)
    from_files = privguard.audit(model, tmp_path / "in.csv", tmp_path / "out.csv", label="income", **QUICK)
    assert from_files.point() == privguard.audit(model, table[:500], table[500:], label="income", **QUICK).point()


def test_members_whose_values_an_encoder_never_saw_fail_a_check_that_names_only_the_column(people):
    table = people(1500)
    steps = make_column_transformer((codes(), ["job", "town"]), ("passthrough", ["age"]))
    model = make_pipeline(steps, LogisticRegression()).fit(table[:900].drop(columns="income"), table.income[:900])
    assert not failed(privguard.audit(model, table[:900], table[900:], label="income", **QUICK))
    table = table.replace({"nurse": "SECRET"})
    report = privguard.audit(model, table[:900], table[900:], label="income", **QUICK)
    assert failed(report) == ["members known to the model"]
    assert "in: job" in str(privguard.gate(report, max_tpr="50%"))
    assert "SECRET" not in report.model_dump_json()


def test_sparse_records_stay_sparse_in_every_command(tmp_path):
    rng = np.random.default_rng(0)
    x = csr_matrix(rng.normal(size=(600, 12)) * (rng.random((600, 12)) < 0.5))
    y = ((x[:, 0].toarray()[:, 0] == 0) ^ (rng.random(600) < 0.2)).astype(int)
    model = XGBClassifier(n_estimators=10, n_jobs=1).fit(x[:400], y[:400])
    assert model.score(x[:400].toarray(), y[:400]) < model.score(x[:400], y[:400]) - 0.1
    report = privguard.audit(model, (x[:400], y[:400]), (x[400:], y[400:]), **QUICK)
    assert report.point().train_accuracy.value == pytest.approx(model.score(x[:400], y[:400]))
    assert not failed(report)
    compared = privguard.compare(x, y, model=model, defense="label-only", **QUICK | {"attack": "label-only"})
    assert compared.points[1].typical.attacks["label-only"].auc.value > 0.55
    bundle = privguard.train(x, y, model=model, out=tmp_path, progress=False)
    np.testing.assert_allclose(privguard.load(tmp_path).predict_proba(x), bundle.model.predict_proba(x), atol=1e-6)
    trusted = privguard.audit(tmp_path, trust_pickle=True, **QUICK)  # which spares a second trial in another process
    assert trusted.point().train_accuracy.value > 0.9


@pytest.fixture(scope="module")
def messages():
    rng = np.random.default_rng(0)
    labels = rng.choice(["ham", "spam"], 700)
    texts = [
        " ".join([*(f"w{n}" for n in rng.integers(400, size=9)), label if rng.random() < 0.5 else "hi"])
        for label in labels
    ]
    return pd.DataFrame({"message": texts, "kind": labels})


@pytest.mark.parametrize("form", ["list", "frame", "file"])
def test_a_text_pipeline_works_in_every_command(form, messages, tmp_path):
    def given(rows, name):
        if form == "list":
            return list(rows.message), rows.kind
        rows.to_csv(tmp_path / name, index=False)
        return rows if form == "frame" else tmp_path / name

    label = {} if form == "list" else {"label": "kind"}
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30))
    data = given(messages, "all.csv")
    compared = privguard.compare(data, model=model, defense="none", **label, **QUICK)
    assert compared.point().typical.auc.low > 0.6
    privguard.train(data, model=model, out=tmp_path / "release", progress=False, **label)
    bundle = privguard.load(tmp_path / "release")
    expected = bundle.model.predict_proba(messages.message)
    for rows in (list(messages.message), messages.rename(columns={"message": bundle.manifest.text})):
        np.testing.assert_allclose(bundle.predict_proba(rows), expected)
    assert privguard.audit(tmp_path / "release", **QUICK).point().typical.auc.low > 0.6
    model.fit(messages.message[:400], messages.kind[:400])
    report = privguard.audit(model, given(messages[:400], "in.csv"), given(messages[400:], "out.csv"), **label, **QUICK)
    assert report.point().accuracy.value == pytest.approx(model.score(messages.message[400:], messages.kind[400:]))
    assert report.point().typical.non_members == 300


def test_compare_tells_records_apart_by_the_text_that_a_pipeline_reads(messages):
    model = make_pipeline(make_column_transformer((TfidfVectorizer(), "message")), LogisticRegression(C=30))
    table = messages.assign(hour=np.arange(700) % 7)
    assert privguard.compare(table, label="kind", model=model, defense="none", **QUICK).point().typical.auc.low > 0.6


def test_a_bare_estimator_gets_numbers_as_they_are_and_text_encoded(people):
    table = people(400)
    numbers = table.drop(columns=["job", "town"])
    bundle = privguard.train(numbers, label="income", model=ExtraTreesClassifier(3), progress=False)
    assert bundle.encode(numbers).equals(numbers.drop(columns="income"))
    assert privguard.train(table, label="income", model=ExtraTreesClassifier(3), progress=False).manifest.encoder
