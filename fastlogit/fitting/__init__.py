"""The driver that every fit goes through, and prediction. Nothing here knows about estimators."""
