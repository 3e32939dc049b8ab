"""What version 0.1.0 pickled or saved opens whole, predicts the same, and can be fitted again."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from released_models import FOLDER, MODELS, SCRIPTS, SUMMARISED, dataset, summary_numbers
from sklearn import clone

from fastlogit import compress, load, logistic_path, save

# scikit-learn 1.9 pickled the text model's Pipeline, and every other version remarks on that.
pytestmark = pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.InconsistentVersionWarning")

ARRAYS = dict(np.load(FOLDER / "arrays.npz"))
each_model = pytest.mark.parametrize("name", MODELS)
each_format = pytest.mark.parametrize("suffix", ["pickle", "model"])


def stored(name, suffix="pickle"):
    path = FOLDER / f"{name}.{suffix}"
    return load(path) if suffix == "model" else pickle.loads(path.read_bytes())


def data_of(name):
    return dataset(ARRAYS, MODELS[name][1])


def plain_parameters(model):
    """Return the parameters in a form that compares by value."""
    parameters = model.get_params()
    if hasattr(link := parameters.get("link"), "dist"):
        parameters["link"] = (link.dist.name, link.args)
    return {name: repr(value) for name, value in parameters.items()}


@each_format
@each_model
def test_predictions_are_the_same(name, suffix):
    model = stored(name, suffix)
    X, y = data_of(name)
    assert_allclose(model.predict_proba(X), ARRAYS[f"{name} probabilities"], rtol=1e-10)
    assert_array_equal(model.predict(X), ARRAYS[f"{name} labels"])
    assert model.score(X, y) == pytest.approx(ARRAYS[f"{name} score"], rel=1e-10)


@each_format
@each_model
def test_parameters_are_those_of_a_new_estimator(name, suffix):
    model = stored(name, suffix)
    new = clone(MODELS[name][0])
    if name == "text":
        new.set_params(transform_input=None)  # Pipeline's default in scikit-learn 1.9, which stored it
        new[0].set_params(tokenizer="sklearn")
    assert plain_parameters(model) == plain_parameters(new)
    assert plain_parameters(clone(model)) == plain_parameters(new)
    assert repr(model).partition(" at 0x")[0] == repr(new).partition(" at 0x")[0]
    assert type(new).__name__ in model._repr_html_()


@each_format
@each_model
def test_a_refit_finds_the_same_model(name, suffix):
    X, y = data_of(name)
    model = stored(name, suffix).fit(X, y)
    assert_allclose(model.predict_proba(X), ARRAYS[f"{name} probabilities"], atol=2e-3)


@each_model
def test_a_pickle_can_be_stored_again(name, tmp_path):
    save(pickle.loads(pickle.dumps(stored(name))), tmp_path / "again.model")
    probabilities = load(tmp_path / "again.model").predict_proba(data_of(name)[0])
    assert_allclose(probabilities, ARRAYS[f"{name} probabilities"], rtol=1e-10)


@each_format
def test_a_text_model_keeps_its_tokeniser(suffix, tmp_path):
    expected = np.load(FOLDER / "scripts.npz")
    model = stored("scripts", suffix)
    save(model, tmp_path / "again.model")
    for same in (model, load(tmp_path / "again.model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(same.predict_proba(SCRIPTS), expected["probabilities"], rtol=1e-10)
    assert_allclose(clone(model[0]).fit_transform(SCRIPTS).toarray(), expected["features"], rtol=1e-12)
    assert_allclose(compress(model).predict_proba(SCRIPTS), expected["probabilities"], atol=0.01)
    assert model[0].get_feature_names_out().tolist() == [f"#{bucket}" for bucket in model[0].columns_]


@each_format
def test_a_warm_start_goes_on_from_the_stored_coefficients(suffix):
    X, y = data_of("binary")
    model = stored("binary", suffix).set_params(warm_start=True).fit(X, y)
    assert model.n_iter_[0] == 1
    assert_allclose(model.predict_proba(X), ARRAYS["binary probabilities"], atol=1e-4)


@each_format
@pytest.mark.parametrize("name", ["binary", "search"])
def test_conversion_to_scikit_learn(name, suffix):
    theirs = stored(name, suffix).to_sklearn()
    assert_allclose(theirs.predict_proba(data_of(name)[0]), ARRAYS[f"{name} probabilities"], rtol=1e-10)


@each_format
def test_a_search_keeps_its_tables(suffix):
    old = stored("search", suffix)
    new = clone(old).fit(*data_of("search"))
    assert (old.C_, old.l1_ratio_) == (new.C_, new.l1_ratio_)
    assert_allclose(old.scores_, new.scores_, atol=1e-3)
    assert_allclose(old.coefs_paths_, new.coefs_paths_, atol=2e-2)


@each_format
@pytest.mark.parametrize("name", SUMMARISED)
def test_an_unpenalised_model_can_still_be_summarised(name, suffix):
    model = stored(name, suffix)
    X, y = data_of(name)
    assert_allclose(summary_numbers(model.summary(X, y)), ARRAYS[f"{name} summary"], rtol=1e-7)
    with pytest.raises(ValueError, match="not the data"):
        model.summary(X, y[::-1])


@pytest.mark.parametrize("name", SUMMARISED)
def test_a_summary_reports_the_same(name):
    summary = stored(f"{name}-summary")
    assert_allclose(summary_numbers(summary), ARRAYS[f"{name} summary"], rtol=1e-12)
    assert str(summary) == ARRAYS[f"{name} table"]
    assert_array_equal(summary.to_frame()["coef"], summary.coef.ravel())


def test_a_path_is_todays_path():
    old = stored("path")
    new = logistic_path(*dataset(ARRAYS, "frame"), alphas=5)
    assert type(old) is type(new)
    assert_array_equal(old.coefs, ARRAYS["path coefs"])
    assert_allclose(old.alphas, new.alphas, rtol=1e-6)
    assert_allclose(old.coefs, new.coefs, atol=1e-3)
    assert_allclose(old.intercepts, new.intercepts, atol=1e-3)
    assert old.classes.tolist() == ["no", "yes"]
    assert old.feature_names.tolist() == ["age", "dose", "mass"]
