"""Dask collections give the single-machine answer, on a cluster and without one."""

import os
import pickle
import weakref
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from test_blocks import assert_optimal, problem

from fastlogit import LogisticRegression

dask = pytest.importorskip("dask")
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


NAMES = ["a", "b", "c"]


def shops_table(n_rows=1200):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=NAMES)
    table["offset"] = random.normal(size=n_rows)
    table["y"] = (2 * table.a - table.b + table.offset + random.logistic(size=n_rows) > 0).astype(int)
    return table.assign(weight=random.random(n_rows), shop=random.integers(30, size=n_rows))


def shops():
    return dd.from_pandas(pd.DataFrame({"shop": np.arange(30), "area": 1.0}), npartitions=3)


def sorted_and_filtered(frame):
    frame = frame.sort_values("shop")
    return frame[frame.c > -1]


REORDERINGS = {
    "merge": lambda frame: frame.merge(shops(), on="shop", broadcast=False),
    "broadcast merge": lambda frame: frame.merge(shops(), on="shop", broadcast=True),
    "set_index": lambda frame: frame.set_index("shop"),
    "shuffle twice": lambda frame: frame.shuffle("weight").shuffle("shop").repartition(npartitions=4),
    "task shuffle": lambda frame: frame.shuffle("shop", shuffle_method="tasks"),
    "sort and filter": sorted_and_filtered,
}
FORMS = {
    "frames": lambda X, *others: (X, *others),
    "arrays": lambda *columns: [values.to_dask_array(lengths=True) for values in columns],
    "mixed": lambda X, y, weight, offset: (X, y.to_dask_array(), weight.repartition(npartitions=2), offset.values),
}


@pytest.fixture(params=["synchronous", "threads", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        yield request.getfixturevalue("client")
    else:
        with dask.config.set(scheduler=request.param):
            yield None


def assert_paired(X, y, weight, offset, table):
    """Check fit, predict and score against the same rows in memory, whatever their order."""
    model = LogisticRegression().fit(X, y, weight, offset=offset)
    assert_optimal(model, table[NAMES].to_numpy(), table.y.to_numpy(), table.weight.to_numpy(), table.offset.to_numpy())
    local = table[NAMES] if hasattr(model, "feature_names_in_") else table[NAMES].to_numpy()
    scores = model.decision_function(X, offset).compute()
    np.testing.assert_allclose(np.sort(scores), np.sort(model.decision_function(local, table.offset)), atol=1e-12)
    accuracy = model.score(X, y, weight)
    assert type(accuracy) is float
    assert accuracy == pytest.approx(model.score(local, table.y, table.weight))


@pytest.mark.parametrize(
    ("scheduler", "reordering", "form"),
    [
        *(("synchronous", name, form) for name in REORDERINGS for form in FORMS),
        ("threads", "set_index", "mixed"),
        ("cluster", "merge", "mixed"),
    ],
    indirect=["scheduler"],
)
def test_rows_stay_paired(scheduler, reordering, form):
    frame = REORDERINGS[reordering](dd.from_pandas(shops_table(), npartitions=6))
    assert_paired(*FORMS[form](frame[NAMES], frame.y, frame.weight, frame.offset), frame.compute())


@pytest.mark.parametrize("reordering", ["merge", "sort and filter"])
def test_rows_from_parquet_stay_paired(scheduler, reordering, tmp_path):
    # Dask joins Parquet files into partitions according to the share of their columns that is read.
    dd.from_pandas(shops_table(), npartitions=12).to_parquet(tmp_path)
    frame = REORDERINGS[reordering](dd.read_parquet(tmp_path))
    assert_paired(frame[NAMES], frame.y, frame.weight, frame.offset, frame.compute())


def test_arrays_from_parquet_are_paired_or_refused(tmp_path):
    table = shops_table()
    dd.from_pandas(table, npartitions=12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path).groupby("weight").max(split_out=3)
    try:
        model = LogisticRegression().fit(frame[NAMES].values, frame.y.values)
    except ValueError as error:
        assert "cannot be paired" in str(error)
    else:
        assert_optimal(model, table[NAMES].to_numpy(), table.y.to_numpy())


def test_a_random_step_is_shared(scheduler):
    def draw():
        return np.random.default_rng().normal(size=(200, 3))

    X = da.concatenate([da.from_delayed(dask.delayed(draw)(), (200, 3), float) for _ in range(3)])
    model = LogisticRegression().fit([[-1, 0, 0], [1, 0, 0]], [False, True])
    model.intercept_[:] = 0
    assert model.score(X, X[:, 0] > 0) == 1.0
    assert not model.decision_function(X, -model.coef_[0, 0] * X[:, 0]).compute().round(12).any()


def test_rows_that_cannot_be_paired_are_refused(scheduler):
    table = shops_table()
    plain = dd.from_pandas(table, npartitions=6)
    frame = plain.shuffle("shop")
    model = LogisticRegression().fit(table[NAMES], table.y)
    for y in (table.y.to_numpy(), plain.y, plain.shuffle("weight").y, plain.shuffle("shop", npartitions=3).y.values):
        for call in (LogisticRegression().fit, model.score, model.predict):
            with pytest.raises(ValueError, match="cannot be paired"):
                call(frame[NAMES], y)
    frame = frame.persist()
    fitted = LogisticRegression().fit(frame[NAMES], frame.y.compute().to_numpy(), 1.0)
    assert_optimal(fitted, table[NAMES].to_numpy(), table.y.to_numpy())


def test_a_lazy_prediction_can_be_computed_beside_its_input():
    table = shops_table()
    X = dd.from_pandas(table, npartitions=6).shuffle("shop")[NAMES].to_dask_array()
    model = LogisticRegression().fit(table[NAMES].to_numpy(), table.y)
    scores, rows = dask.compute(model.decision_function(X), X)
    np.testing.assert_allclose(np.sort(scores), np.sort(model.decision_function(rows)))


@pytest.mark.parametrize("step", [lambda frame: frame.shuffle("shop"), lambda frame: frame.assign(a=frame.a.cumsum())])
def test_chunks_that_depend_on_each_other_are_computed_once_and_not_held(step, tmp_path):
    table = shops_table(4000)
    reads = Counter()
    alive = weakref.WeakValueDictionary()
    most_alive = []

    def read(number):
        reads[number] += 1
        alive[number] = rows = table.iloc[100 * number : 100 * (number + 1)].copy()
        most_alive.append(len(alive))
        return rows

    with dask.config.set(temporary_directory=str(tmp_path), scheduler="synchronous"):
        frame = step(dd.from_delayed([dask.delayed(read)(number) for number in range(40)], meta=table[:0]))
        model = LogisticRegression().fit(frame[NAMES], frame.y)
        assert not list(tmp_path.iterdir())
        assert reads == dict.fromkeys(range(40), 1)
        assert max(most_alive) <= 10
        table = frame.compute()
    assert_optimal(model, table[NAMES].to_numpy(), table.y.to_numpy())


def test_the_temporary_folder_is_removed_after_an_error(tmp_path):
    from fastlogit.data.dask_chunks import LocalBlocks

    frame = dd.from_pandas(shops_table(), npartitions=6).shuffle("shop")
    broken = frame.map_partitions(lambda rows: 1 / 0, meta=frame._meta)
    with dask.config.set(temporary_directory=str(tmp_path)):
        with pytest.raises(ZeroDivisionError):
            LogisticRegression().fit(broken[NAMES], broken.y)
        assert not list(tmp_path.iterdir())
        with pytest.raises(KeyboardInterrupt), LocalBlocks(frame[NAMES], {"y": frame.y}, 2**20) as blocks:
            next(iter(blocks))
            assert list(tmp_path.iterdir())
            raise KeyboardInterrupt
        assert not list(tmp_path.iterdir())


def test_independent_chunks_need_no_folder(monkeypatch):
    X, y = problem()
    monkeypatch.delattr("tempfile.mkdtemp")
    with config_context(working_memory=1):
        assert_optimal(LogisticRegression().fit(chunked(X, 200) + 0, chunked(y, 700)), X, y)


def test_score_with_strings_empty_partitions_and_local_values(scheduler):
    table = shops_table().assign(y=lambda rows: np.array(["no", "yes"])[rows.y], late=np.arange(1200) >= 300)
    frame = dd.from_pandas(table, npartitions=6)
    frame = frame[frame.late]
    table = table[table.late]
    model = LogisticRegression().fit(table[NAMES], table.y)
    weight = np.arange(len(table)) // 400
    assert model.score(frame[NAMES], frame.y) == pytest.approx(model.score(table[NAMES], table.y))
    assert model.score(frame[NAMES], table.y, weight) == pytest.approx(model.score(table[NAMES], table.y, weight))
    with pytest.raises(ValueError, match="weight is not zero"):
        model.score(frame[NAMES], frame.y, 0 * weight)
    with pytest.raises(ValueError, match="X has 900, y has 899"):
        model.score(frame[NAMES], table.y[1:])
