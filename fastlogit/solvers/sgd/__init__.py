"""Minibatch stochastic gradient descent on mean(weight * log-loss) + l1 * |W|_1 + l2 * |W|^2 / 2.

driver      a whole fit, and one call of a stream: start reading here
schedule    the rates, and when to stop
rows        the rows to train on
scaling     centres and scales of the columns, for the automatic rate
screening   which rows are outliers, and which sparse columns have an offset
epochs      the steps, on one or more threads
correction  the exact fit of the outliers, and the guard against ending worse than the empty model
state       what is kept between calls
split       how the work is divided
"""
