"""fit_blocks reaches the optimum of fit, whatever the blocks look like, and refuses those it cannot trust."""

import sqlite3
import threading
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import traced
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn import config_context, linear_model
from sklearn.datasets import dump_svmlight_file

from fastlogit import LogisticRegression
from fastlogit.backends.memory import Memory
from fastlogit.backends.recipe import Recipe
from fastlogit.io import SvmlightBlocks


@pytest.fixture(autouse=True)
def little_memory():
    """Keep the sample to 64 kB, so that small data is really streamed."""
    with config_context(working_memory=1):
        yield


def problem(n_classes=2, n_rows=6000, n_features=12, hashed=False, seed=0):
    """Return rows sorted by class."""
    random = np.random.default_rng(seed)
    if hashed:
        columns = (random.zipf(1.3, 8 * n_rows) % 300 * 13).astype(np.int32)
        indptr = 8 * np.arange(n_rows + 1, dtype=np.int32)
        X = sparse.csr_array((random.random(len(columns)), columns, indptr), shape=(n_rows, 4096))
    else:
        X = random.normal(size=(n_rows, n_features)) + random.normal(size=n_features)
    scores = X @ (random.normal(size=(X.shape[1], n_classes)) * (np.arange(X.shape[1]) % 10 < 3)[:, None])
    y = (scores - scores.mean(axis=0) + random.gumbel(size=scores.shape)).argmax(axis=1)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def split(*arrays, size=700):
    starts = range(0, len(arrays[1]), size)
    return [tuple(None if array is None else array[at : at + size] for array in arrays) for at in starts]


def objective(model, X, y, weight=1.0, offset=None):
    scores = X @ model.coef_.T.astype(float) + model.intercept_
    scores += 0 if offset is None else offset.reshape(scores.shape)
    scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    coef, ratio = model.coef_.astype(float), model.l1_ratio
    return (weight * losses).sum() + (ratio * abs(coef).sum() + (1 - ratio) * (coef**2).sum() / 2) / model.C


def assert_optimal(model, X, y, weight=None, offset=None, factors=1.0):
    best = LogisticRegression(**model.get_params() | {"tol": 1e-6}).fit(X, y, weight, offset=offset)
    weight = factors * (1.0 if weight is None else weight)
    assert model.converged_
    assert model.classes_.tolist() == best.classes_.tolist()
    assert objective(model, X, y, weight, offset) == pytest.approx(objective(best, X, y, weight, offset), rel=1e-6)


class Source:
    """Blocks from a function of the pass's number."""

    def __init__(self, make):
        self.make, self.n_passes = make, 0

    def __iter__(self):
        self.n_passes += 1
        return iter(self.make(self.n_passes))


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_reaches_the_optimum_of_fit(n_classes, l1_ratio, hashed):
    X, y = problem(n_classes, hashed=hashed)
    source = Source(lambda _: split(X, y))
    model = LogisticRegression(l1_ratio=l1_ratio).fit_blocks(source)
    assert_optimal(model, X, y)
    assert model.n_passes_ == source.n_passes > 2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_matches_scikit_learn_with_weights_and_balanced_classes(n_classes):
    X, y = problem(n_classes)
    weight = np.random.default_rng(1).integers(0, 4, len(y)) / 20
    options = {"class_weight": "balanced"}
    model = LogisticRegression(tol=1e-6, **options).fit_blocks(split(X, y, weight))
    reference = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10, **options)
    np.testing.assert_allclose(model.predict_proba(X), reference.fit(X, y, weight).predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"lower_bounds": 0.0, "upper_bounds": 0.5},
        {"fit_intercept": False},
        {"solver": "newton-cg"},
        {"solver": "newton-cholesky", "C": np.inf},
    ],
)
def test_options_with_offsets(options, n_classes):
    X, y = problem(n_classes)
    offset = np.random.default_rng(2).normal(size=(len(y), 3) if n_classes == 3 else len(y))
    assert_optimal(LogisticRegression(**options).fit_blocks(split(X, y, None, offset)), X, y, None, offset)


@pytest.mark.parametrize("memory", [1, 16])  # the chosen columns are streamed, or gathered
def test_l1_on_many_columns(memory):
    X, y = problem(n_features=150)
    with config_context(working_memory=memory):
        model = LogisticRegression(l1_ratio=1.0, C=0.01).fit_blocks(split(X, y))
    assert_optimal(model, X, y)
    assert 0 < np.count_nonzero(model.coef_) < 75


def test_tall_data_takes_few_passes_and_little_memory():
    X, y = problem(n_rows=400_000, n_features=20)
    blocks = split(X, y, size=5000)
    with config_context(working_memory=32):
        LogisticRegression().fit_blocks(blocks)  # compile
        with traced() as usage:
            model = LogisticRegression().fit_blocks(blocks)
    assert_optimal(model, X, y)
    assert model.n_passes_ <= 5
    assert usage.peak < X.nbytes / 4


def test_small_data_is_gathered():
    X, y = problem(3)
    weight = np.arange(len(y)) % 3
    with config_context(working_memory=1024):
        model = LogisticRegression().fit_blocks(split(X, y, weight))
    assert model.n_passes_ == 2
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(X, y, weight).coef_, rtol=1e-12)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 2000), max_size=8), st.integers(2, 3), st.randoms(use_true_random=False))
def test_any_cuts_and_any_mixture_of_blocks(cuts, n_classes, random):
    X, y = problem(n_classes, n_rows=2000)
    labels, weight, blocks = np.array(["a", "bb", "ccc"])[y], np.ones(len(y)), []
    for rows in np.split(np.arange(len(y)), sorted(cuts)):
        block = (
            random.choice([np.array, sparse.csr_array, sparse.coo_matrix])(X[rows]),
            labels[rows].tolist(),
        )
        if random.random() < 0.5:
            weight[rows] = 3.0
            block = (*block, 3.0)
        blocks.append(block)
    random.shuffle(blocks)
    with config_context(working_memory=1):
        assert_optimal(LogisticRegression().fit_blocks(blocks), X, labels, weight)


def test_a_rare_class_in_the_last_block():
    X, y = problem()
    y[-2:] = 7
    assert_optimal(LogisticRegression().fit_blocks(split(X, y)), X, y)


def test_frames_keep_their_names_and_precision():
    X, y = problem()
    frame = pd.DataFrame(X.astype(np.float32)).add_prefix("x")
    blocks = split(frame, pd.Series(y))
    model = LogisticRegression().fit_blocks(blocks)
    assert model.feature_names_in_.tolist() == list(frame)
    assert model.coef_.dtype == np.float32
    assert_optimal(model, frame.to_numpy(), y)
    blocks[3] = (blocks[3][0].iloc[:, ::-1], blocks[3][1])
    with pytest.raises(ValueError, match="Block 3: The feature names should match"):
        model.fit_blocks(blocks)


def test_svmlight_file(tmp_path):
    X, y = problem(hashed=True)
    X.sum_duplicates()
    dump_svmlight_file(X, y, str(tmp_path / "rows.svm"))
    blocks = SvmlightBlocks(tmp_path / "rows.svm", n_features=4096, zero_based=True, block_bytes=100_000)
    assert_optimal(LogisticRegression().fit_blocks(blocks), X, y)


def test_a_memory_map_is_fitted_in_place(tmp_path):
    X, y = problem(n_rows=50_000, n_features=80)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for fit in (
        lambda: LogisticRegression().fit(mapped, y),
        lambda: LogisticRegression().fit_blocks([(mapped, y)]),
    ):
        with config_context(working_memory=16):
            fit()  # compile
            with traced() as usage:
                model = fit()
        assert usage.peak < X.nbytes / 2
        assert_optimal(model, X, y)


@pytest.mark.parametrize("size", [100, 400, 3000])  # joined, taken as they are, and cut
def test_a_reader_may_refill_one_buffer(size, monkeypatch):
    X, y = problem()
    buffer, backend = np.empty((size, X.shape[1])), Recipe.backend

    def refilled(_):
        for rows, labels in split(X, y, size=size):
            buffer[: len(rows)] = rows
            yield buffer[: len(rows)], labels

    monkeypatch.setattr("fastlogit.core.tuning.READ_AHEAD_MIN_SHARE", 0.0)
    monkeypatch.setattr(Recipe, "backend", lambda *args: time.sleep(0.002) or backend(*args))
    model = LogisticRegression().fit_blocks(Source(refilled))
    monkeypatch.undo()
    np.testing.assert_array_equal(model.coef_, LogisticRegression().fit_blocks(split(X, y, size=size)).coef_)


def test_the_next_block_is_read_during_the_work(monkeypatch):
    X, y = problem()
    asked, overlapped, evaluate = threading.Event(), [], Memory.evaluate

    def read(n_passes):
        for number, block in enumerate(split(X, y, size=400)):
            if n_passes == 2 and number == 1:
                asked.set()
            yield block

    def waiting(self, *arguments):
        if source.n_passes == 2:
            overlapped.append(asked.wait(20))
        return evaluate(self, *arguments)

    source = Source(read)
    monkeypatch.setattr("fastlogit.core.tuning.READ_AHEAD_MIN_SHARE", 0.0)
    monkeypatch.setattr(Memory, "evaluate", waiting)
    LogisticRegression().fit_blocks(source)
    assert overlapped[0]


def test_a_database_cursor_stays_in_its_thread(monkeypatch):
    X, y = problem(n_features=3)
    database = sqlite3.connect(":memory:")
    database.execute("create table t (a, b, c, y)")
    database.executemany("insert into t values (?, ?, ?, ?)", np.column_stack([X, y]).tolist())

    def read(_):
        cursor = database.execute("select * from t")
        while len(rows := np.array(cursor.fetchmany(1000))):
            yield rows[:, :3], rows[:, 3]

    monkeypatch.setattr("fastlogit.core.tuning.READ_AHEAD_MIN_SHARE", 0.0)
    assert_optimal(LogisticRegression().fit_blocks(Source(read)), X, y)
    database.close()


def _nudged(blocks):
    X = blocks[4][0].copy()
    X[100, 5] += 1e-9
    return [*blocks[:4], (X, blocks[4][1]), *blocks[5:]]


@pytest.mark.parametrize("memory", [1, 1024])
@pytest.mark.parametrize(
    "change",
    [
        _nudged,
        lambda blocks: blocks[:-1],
        lambda blocks: blocks + blocks[:1],
        lambda blocks: blocks[::-1],
        lambda blocks: [(X, y + 5) for X, y in blocks],
        lambda blocks: [(X, y, 2.0) for X, y in blocks],
        lambda blocks: [],
    ],
)
def test_blocks_that_change_are_refused(change, memory):
    blocks, model = split(*problem()), LogisticRegression()
    with config_context(working_memory=memory), pytest.raises(ValueError, match="changed between passes"):
        model.fit_blocks(Source(lambda n_passes: blocks if n_passes == 1 else change(blocks)))
    assert vars(model) == vars(LogisticRegression())


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_located(value, name, layout):
    X, y = problem()
    X[2 * 2000 + 1500, 7] = value
    with pytest.raises(ValueError, match=f"Block 2: Input X contains {name} at row 1500, column 7"):
        LogisticRegression().fit_blocks(split(layout(X), y, size=2000))


def test_bad_blocks_are_named():
    X, y = problem()
    cases = [
        ((block for block in [(X, y)]), ValueError, "one-shot"),
        (X, TypeError, "must be an iterable of"),
        ((X, y), TypeError, "block 0 is ndarray"),
        ([(X,)], TypeError, "block 0 is 1 items"),
        ([], ValueError, "at least one row"),
        ([(X, y), (X[:, 1:], y)], ValueError, "Block 1: X has 11 features"),
        ([(X, y), (X, y[1:])], ValueError, "Block 1: .* inconsistent numbers of samples"),
        ([(X, y, -1.0)], ValueError, "Block 0: Negative values"),
        ([(X, y + 0.5)], ValueError, "Block 0: Unknown label type"),
        ([(X, y), (X, y.astype(str))], ValueError, "labels are of different types"),
        ([(X, 0 * y)], ValueError, "only one class"),
        ([(X, y, y)], ValueError, "only one class has weight"),
        ([(X, y, None, X[:, :2])], ValueError, "offset"),
    ]
    for blocks, kind, message in cases:
        with pytest.raises(kind, match=message):
            LogisticRegression().fit_blocks(blocks)


def test_a_bad_parameter_is_refused_before_reading():
    source = Source(lambda _: [])
    with pytest.raises(ValueError, match="'C' parameter"):
        LogisticRegression(C=-1).fit_blocks(source)
    assert not source.n_passes


@pytest.mark.parametrize("kind", [OSError, ValueError, KeyboardInterrupt])
def test_the_readers_own_error_comes_through(kind, monkeypatch):
    blocks, error = split(*problem()), kind("from the reader")

    def read(n_passes):
        yield from blocks[:3]
        if n_passes == 3:
            raise error
        yield from blocks[3:]

    monkeypatch.setattr("fastlogit.core.tuning.READ_AHEAD_MIN_SHARE", 0.0)
    with pytest.raises(kind) as caught:
        LogisticRegression().fit_blocks(Source(read))
    assert caught.value is error
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastlogit-blocks")]


@pytest.mark.parametrize("link", ["probit", stats.laplace()])
def test_links(link):
    X, y = problem()
    model, whole = (LogisticRegression(link=link, tol=1e-6) for _ in range(2))
    np.testing.assert_allclose(model.fit_blocks(split(X, y)).coef_, whole.fit(X, y).coef_, atol=1e-4)
