"""Follows who is most central in the past week's messages: python examples/messages.py [CollegeMsg.txt.gz]

The file has a sender, a recipient and a time in seconds on each line. Without one, the messages are made up.
CollegeMsg (Panzarasa, Opsahl and Carley, 2009) is in the SNAP collection.

From the command line: coresift stream none CollegeMsg.txt.gz --window 7d
"""

import sys

import numpy as np

import coresift as cs

DAY = 86_400
WEEK = 7 * DAY


def made_up(people=200, messages=3000, days=28):
    """A few people get most of the messages, and each week they are others."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(days * DAY, size=messages))
    recipients = (rng.zipf(1.6, messages) + 50 * (times // WEEK)) % people
    return np.c_[rng.integers(people, size=messages), recipients, times]


if __name__ == "__main__":
    messages = np.loadtxt(sys.argv[1], np.int64, ndmin=2) if len(sys.argv) > 1 else made_up()
    days = (messages[:, 2] - messages[0, 2]) // DAY
    week = cs.DynamicCloseness(cs.Graph.from_edges([], []), window=7)  # in the unit of the times, which is days
    leaders = None
    for day in np.unique(days):
        senders, recipients, _ = messages[days == day].T
        week.apply(senders, recipients, time=day)
        best = week.labels[np.lexsort((week.labels, -week.closeness()))[:3]].tolist()
        if best != leaders:
            leaders = best
            print(f"day {day + 1}: {week.n_edges:,} pairs in touch, led by {', '.join(map(str, leaders))}")
