"""docs/api.md is what buildtools/api_page.py makes of the docstrings."""

import runpy
from importlib import import_module
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "buildtools" / "api_page.py"))


@pytest.fixture(scope="module")
def page():
    return SCRIPT["page"]()


def test_the_page_is_up_to_date(page):
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == page, "Run python buildtools/api_page.py."


def test_every_public_name_has_an_entry(page):
    import fastlogit

    packages = [name for name, home in fastlogit._HOMES.items() if name == home]
    modules = [fastlogit, *(import_module(f"fastlogit.{name}") for name in packages)]
    names = [name for module in modules for name in module.__all__]
    members = ["LogisticRegression.predict_proba", "Objective.x0", "Objective.__call__", "HashingVectorizer.transform"]
    assert [name for name in names + members if f"# `{name}`\n" not in page] == []


def test_nothing_comes_from_scikit_learn_or_names_a_private_field(page):
    assert [text for text in ("_request`\n", "get_params(", "token_pattern=", "_estimate") if text in page] == []


def test_a_docstring_becomes_markdown():
    text = """Fit 2 * x,
    as :class:`Other` does with ``a * b``.

    Parameters
    ----------
    low, high : float, default=2**3
        The
        bounds.
    **options
        The rest.
    flag : bool

    Returns
    -------
    ndarray
        One <b> for each row.

    Examples
    --------
    >>> fit()
    """
    assert list(SCRIPT["docstring"](text)) == [
        r"Fit 2 \* x, as `Other` does with ``a * b``.",
        "**Parameters**",
        "- `low`, `high` (float, default=2\\*\\*3): The bounds.\n- `**options`: The rest.\n- `flag` (bool)",
        "**Returns**",
        r"- ndarray: One \<b> for each row.",
    ]
