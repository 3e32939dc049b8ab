"""Where rows live and how their sums add. A back end returns raw sums, with no penalty."""
