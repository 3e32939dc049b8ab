"""The optimisers. They see the data only through `backends.base`; solve.py is the way in."""
