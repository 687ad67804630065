"""Subset selection: submodular objectives and `maximize`, and in `diverse`, rows that are far apart.

A public objective, such as `FacilityLocation`, checks its input and builds a `PreparedObjective`, which can be sent to
workers. On a device, that starts `Oracle`s, which hold the picks so far and compute marginal gains.

Of the modules, `lazy` takes greedy steps with one oracle, `greedy` spreads them over workers, `sample` and `coreset`
run greedy on less data, and `methods` chooses among these. Start reading at `maximization`, the public call.
"""
