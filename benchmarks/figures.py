"""Printing timings as ratios to a baseline from the same run."""

import json
import math
import os

RECORDS = "BENCH_RECORDS"
"""Names the file in which a whole run gathers what it sums up and plots."""


def record(**values):
    if path := os.environ.get(RECORDS):
        with open(path, "a") as file:
            print(json.dumps(values), file=file)


def verdict(name, value, at_most=None, at_least=None):
    met = value <= at_most if at_most else value >= at_least
    bound = f"at most {at_most:g}" if at_most else f"at least {at_least:g}"
    return f"{name:<52}{value:>8.3g}  {bound:<14}{'met' if met else 'MISSED'}"


def target(name, value, **bound):
    """One of the project's targets. `bound` is `at_most` or `at_least`."""
    print(verdict(name, value, **bound), flush=True)
    record(name=name, value=value, **bound)


def ratio(samples, baseline, share=0.5):
    return percentile(samples, share) / percentile(baseline, share)


def percentile(samples, share):
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def heading():
    print(f"{'':<44}{'n':>5}{'p50 ms':>9}{'p95 ms':>9}{'p99 ms':>9}{'ratio':>8}{'target':>8}")


def row(name, samples, baseline=None, target=None):
    """The ratio is of medians."""
    line = f"{name:<44}{len(samples):>5}" + "".join(f"{percentile(samples, s) * 1000:>9.1f}" for s in (0.5, 0.95, 0.99))
    if baseline:
        line += f"{ratio(samples, baseline):>8.2f}"
        if target:
            line += f"{target:>8.2f}  {'met' if ratio(samples, baseline) <= target else 'MISSED'}"
    print(line, flush=True)
