import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import privguard
from privguard.attacks.membership import ATTACKS, Attack


class Lookup(Attack):
    name = "lookup"
    summary = "Looks for the record among the file's rows."
    needs = ("records", "file")

    def calibrate(self, references):
        def score(target):
            rows = next(array for place, array in target.file.items() if place.endswith("_fit_X"))
            return np.isin(target.records[:, 0], rows[:, 0]).astype(float)

        return score


def test_a_plugins_attack_gets_what_it_declares_and_counts_for_the_file(monkeypatch, tmp_path):
    monkeypatch.setitem(ATTACKS, "lookup", Lookup)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1000, 3)), rng.integers(2, size=1000)
    model = KNeighborsClassifier(100).fit(x[:600], y[:600])
    sides = (x[:600], y[:600]), (x[600:], y[600:])
    point = privguard.audit(model, *sides, models=4, attack=["lira", "lookup"], progress=False).point()
    assert list(point.typical.attacks) == ["lira"]
    assert point.file.attacks["lookup"].auc.value == 1

    np.savez(tmp_path / "p.npz", labels=y, member=np.arange(1000) < 600, probabilities=model.predict_proba(x))
    with pytest.raises(privguard.InputError, match="needs the records and the file"):
        privguard.audit(predictions=tmp_path / "p.npz", attack="lookup", progress=False)
