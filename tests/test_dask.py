"""Dask collections give the single-machine answer, on a cluster and without one."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from test_blocks import assert_optimal, problem

from fastlogit import LogisticRegression

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options, silence_logs=50) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster.scheduler.address) as default:
        yield default


def chunked(array, size=1000):
    return da.from_array(array, chunks=(size, *array.shape[1:]), asarray=False)


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0.0), (2, 0.5), (3, 0.0), (3, 0.5)])
def test_reaches_the_local_optimum(client, n_classes, l1_ratio, hashed):
    X, y = problem(n_classes, hashed=hashed)
    model = LogisticRegression(l1_ratio=l1_ratio).fit(chunked(X), chunked(y))
    assert_optimal(model, X, y)
    assert b"distributed" not in pickle.dumps(model)


def test_weights_and_offsets_chunked_in_other_ways(client):
    X, y = problem(3)
    random = np.random.default_rng(0)
    weight, offset = random.random(len(y)), random.normal(size=(len(y), 3))
    model = LogisticRegression(class_weight={0: 3.0}, upper_bounds=0.5)
    model.fit(da.from_array(X, (900, 5)), chunked(y, 1700), weight, offset=da.from_array(offset, (400, 2)))
    assert_optimal(model, X, y, weight, offset, factors=np.where(y == 0, 3.0, 1.0))


def test_frames_with_string_labels_and_an_empty_partition(client):
    X, y = problem(3)
    table = pd.DataFrame(X).add_prefix("x").assign(y=np.array(["a", "b", "c"])[y], keep=np.arange(len(y)) > 1500)
    frame = dd.from_pandas(table, npartitions=5)
    frame, table, names = frame[frame.keep], table[table.keep], list(table)[:-2]
    model = LogisticRegression().fit(frame[names], frame.y)
    assert model.feature_names_in_.tolist() == names
    assert_optimal(model, table[names].to_numpy(), table.y.to_numpy())
    np.testing.assert_array_equal(model.predict(frame[names]).compute(), model.predict(table[names]))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[names[::-1]])


def test_a_round_is_one_task_for_each_worker(client):
    X, y = problem()
    with distributed.get_task_stream(client) as stream:
        model = LogisticRegression().fit(chunked(X, 300), chunked(y, 300))
    tasks = [task for task in stream.data if str(task["key"]).startswith("fastlogit-round")]
    assert model.n_passes_ <= len(tasks) <= 2 * model.n_passes_ <= 20


def test_bad_input_is_named(client):
    X, y = problem()
    with pytest.raises(ValueError, match="X has 6000, y has 5999"):
        LogisticRegression().fit(chunked(X), chunked(y[1:]))
    with pytest.raises(ValueError, match="requires y to be passed"):
        LogisticRegression().fit(chunked(X), None)
    with pytest.raises(ValueError, match="two-dimensional"):
        LogisticRegression().fit(chunked(y), y)
    with pytest.raises(ZeroDivisionError):
        LogisticRegression().fit(chunked(X).map_blocks(lambda _: 1 / 0, meta=X[:0]), y)
    X[3020, 4] = np.nan
    with pytest.raises(ValueError, match="Block 3: Input X contains NaN at row 20, column 4"):
        LogisticRegression().fit(chunked(X), y)


def test_a_worker_may_be_killed_mid_fit(client, monkeypatch):
    from fastlogit.backends.dask import Cluster

    X, y = problem(3)
    submit, victims = Cluster.submit, []

    def submit_and_kill(self, name, function, shares):
        if self.n_rounds == 3:
            (address,) = client.who_has(shares[:1])[shares[0].key]
            victims.append(client.run(os.getpid, workers=[address])[address])
            os.kill(victims[0], 9)
        return submit(self, name, function, shares)

    monkeypatch.setattr(Cluster, "submit", submit_and_kill)
    model = LogisticRegression().fit(chunked(X), chunked(y))
    assert len(victims) == 1
    assert_optimal(model, X, y)


@pytest.mark.parametrize("hashed", [False, True])
def test_without_a_cluster_chunks_are_streamed(hashed):
    X, y = problem(hashed=hashed)
    with config_context(working_memory=1):
        assert_optimal(LogisticRegression().fit(chunked(X), chunked(y, 700)), X, y)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "decision_function"])
@pytest.mark.parametrize(("n_classes", "hashed"), [(2, False), (3, True)])
def test_predictions_are_lazy_and_equal(method, n_classes, hashed):
    X, y = problem(n_classes, n_rows=2500, hashed=hashed)
    model = LogisticRegression().fit(X, y)
    offset = np.random.default_rng(0).normal(size=model.decision_function(X).shape)
    expected, lazy = (
        getattr(model, method)(X, offset),
        getattr(model, method)(chunked(X), chunked(offset, 600)),
    )
    model.coef_ *= 0
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(lazy.compute(), expected, rtol=1e-12)
