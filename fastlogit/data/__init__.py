"""Users' data, checked and turned into a back end. This is the only layer that asks what type X is."""
