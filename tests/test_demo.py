import os
import re
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from fastot import demo


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, value in dict(
        _TRAINING=150, _TEST_BUNDLED=50, _GAMMAS=(0.5, 2), _COMPONENTS=50
    ).items():
        monkeypatch.setattr(demo, name, value)


def test_classifies_and_draws(tmp_path, capsys):
    demo.main(["--out", str(tmp_path / "new" / "folder")])
    found = dict(re.findall(r"(\w+) \w+ +test accuracy ([\d.]+)", capsys.readouterr().out))
    assert float(found["linearised"]) >= 0.9
    assert float(found["transport"]) >= 0.9
    assert float(found["Gaussian"]) >= 0.9
    assert imread(tmp_path / "new" / "folder" / "digits.png")[..., :3].std() > 0.1


def test_all_digits_give_a_map_and_the_mistakes(tmp_path, capsys, monkeypatch):
    images, labels = load_digits().images, load_digits().target
    parts = images[:300], labels[:300], images[1000:1200], labels[1000:1200]
    monkeypatch.setattr(demo, "load_mnist", lambda _: parts)
    demo.main(["--mnist", "anywhere", "--all", "--out", str(tmp_path)])
    assert float(re.search(r"test error ([\d.]+)%", capsys.readouterr().out)[1]) < 8
    for name in "mnist_map.png", "mnist_mistakes.png":
        assert imread(tmp_path / name)[..., :3].std() > 0.03
    with pytest.raises(SystemExit):
        demo.main(["--all"])
    assert "--all needs --mnist" in capsys.readouterr().err


def test_the_baseline_is_a_gaussian_svm_tuned_without_the_test_set():
    images, labels = demo._load(None)
    pixels = images.reshape(len(images), -1)
    train, test = np.split(cdist(pixels, pixels[:150], "sqeuclidean"), [150])
    result = demo._classify(train, test, labels[:150])
    assert demo._classify(train, 100 * test[:3], labels[:150])[1:] == result[1:]
    svm = SVC(C=result.penalty, gamma=result.gamma / np.median(train[train > 0]))
    expected = svm.fit(pixels[:150], labels[:150]).predict(pixels[150:])
    np.testing.assert_array_equal(result.predictions, expected)


def test_mnist_is_split_in_its_own_order(mnist):
    images, labels = demo._load(os.environ["FASTOT_MNIST"])
    np.testing.assert_array_equal(images, mnist[0][:250])
    np.testing.assert_array_equal(labels, mnist[1][:250])


def test_a_wrong_folder_or_a_missing_extra_is_explained(tmp_path, capsys, monkeypatch):
    with pytest.raises(SystemExit):
        demo.main(["--mnist", str(tmp_path), "--out", str(tmp_path)])
    assert "lacks train-images-idx3-ubyte" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(SystemExit):
        demo.main(["--out", str(tmp_path)])
    assert "fastot[demo]" in capsys.readouterr().err
