"""The commands run without scikit-learn, and make the same models as its classes do."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn.pipeline import Pipeline

import fastlogit
from fastlogit.io import read_fasttext, read_svmlight
from fastlogit.io.models import load_lean
from fastlogit.text import HashedTfidf, SeenColumns

PROGRAM = """
import sys
from fastlogit.cli import main

for command in sys.argv[1:]:
    assert main(command.split()) == 0, command
    assert not {"sklearn", "pandas", "scipy.stats"} & sys.modules.keys(), command
"""


@pytest.fixture
def run(command_line):
    """The command line, in a folder with `text`, `table.csv` and `rows`."""
    rng = np.random.default_rng(0)
    rows = [(i % 3, np.unique(rng.integers(1, 20, 6) + 5 * (i % 3))) for i in range(60)]
    texts = [(label, " ".join(f"w{word}" for word in words)) for label, words in rows]
    Path("text").write_text("".join(f"__label__{label} {text}\n" for label, text in texts))
    Path("table.csv").write_text("label,text\n" + "".join(f"{label},{text}\n" for label, text in texts))
    Path("rows").write_text("".join(f"{label} {' '.join(f'{j}:1' for j in words)}\n" for label, words in rows))
    return command_line


def test_the_commands_import_no_scikit_learn(run):
    run("train text -o searched --cv 2")
    commands = ["predict searched text"]
    for data, options in (("text", ""), ("table.csv", "--multilabel"), ("rows", "--compress")):
        commands += [f"train {data} -o model {options}", f"predict model {data} --proba", f"evaluate model {data}"]
        commands += ["inspect model"]
    environment = os.environ | {"PYTHONPATH": str(Path(fastlogit.__file__).parents[1])}
    result = subprocess.run([sys.executable, "-c", PROGRAM, *commands], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("data", ["text", "rows"])
def test_train_saves_the_model_that_the_public_classes_fit(run, data):
    run(f"train {data} -o model -C 3")
    X, y = read_fasttext(data)[:2] if data == "text" else read_svmlight(data, zero_based=True)
    features = HashedTfidf() if data == "text" else SeenColumns()
    expected = Pipeline([("features", features), ("classifier", fastlogit.LogisticRegression(C=3.0))])
    expected.fit(X, y if data == "text" else y.astype(np.int64))
    expected.data_options_ = {}
    fastlogit.save(expected, "expected")
    fastlogit.save(fastlogit.load("model"), "again")
    assert Path("again").read_bytes() == Path("expected").read_bytes()


@pytest.mark.parametrize("options", ["", "--cv 2", "--multilabel", "--compress"])
def test_the_lean_form_predicts_as_the_pipeline_does(run, options):
    run(f"train text -o model {options}")
    lean, whole = load_lean("model"), fastlogit.load("model")
    assert type(whole) is Pipeline and not isinstance(lean, Pipeline)
    texts = read_fasttext("text")[0]
    np.testing.assert_array_equal(lean.predict_log_proba(texts), whole.predict_log_proba(texts))


@pytest.mark.parametrize("change", ["a step", "a request of the pipeline", "a request of the classifier"])
def test_a_model_that_was_changed_in_python_still_serves_the_commands(run, change):
    run("train text -o model")
    model = fastlogit.load("model")
    with sklearn.config_context(enable_metadata_routing=True):
        if change == "a step":
            model.steps.insert(1, ("nothing", "passthrough"))
        else:
            (model if "pipeline" in change else model[-1]).set_score_request(sample_weight=True)
    fastlogit.save(model, "changed")
    assert run("predict changed text --proba") == run("predict model text --proba")
    assert run("inspect changed") == run("inspect model")
