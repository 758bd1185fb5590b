"""Measures a run's concurrency and rate-limit utilization. Exits 1 if a target is missed.

Durations span the first call's start to the last call's end, as measured by the target or server.
"""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.measuring import check_target, print_header, print_row, run_parts, time_command
from benchmarks.runner import create_temporary_project
from tests.support import rate_limits
from tests.support.judging import build_judge_config, grade_by_reference
from tests.support.provider import Fault, ProviderServer

CALL_LATENCY_S = 0.2
SLEEPING_APP = f"""
import asyncio, atexit, time

timestamps = []

def run(inputs, model, prompt):
    timestamps.append(time.monotonic())
    time.sleep({CALL_LATENCY_S})
    timestamps.append(time.monotonic())
    return {{"answer": f"{{model}} {{len(timestamps)}}"}}

atexit.register(lambda: open("span", "w").write(str(max(timestamps) - min(timestamps))))
"""
ASYNC_SLEEPING_APP = SLEEPING_APP.replace("def run", "async def run").replace(
    "time.sl", "await asyncio.sl"
)


class TimedScript:
    """A loopback server script that responds after `delay_s` unless `admit_call` throttles."""

    def __init__(self, delay_s, build_response=lambda call: "42", admit_call=lambda now: None):
        self.timestamps, self.throttled_count = [], 0
        self._delay_s, self._build_response, self._admit_call = delay_s, build_response, admit_call

    async def __call__(self, call):
        self.timestamps.append(time.monotonic())
        if (retry_after_s := self._admit_call(self.timestamps[-1])) is not None:
            self.throttled_count += 1
            return Fault(429, retry_after=retry_after_s)
        await asyncio.sleep(self._delay_s)
        self.timestamps.append(time.monotonic())
        return self._build_response(call)

    @property
    def duration_s(self):
        return self.timestamps[-1] - self.timestamps[0]


def run_through_sdk(server, provider, case_count, **config):
    arms = {
        arm: {"model": model, "base_url": server.get_base_url(provider)}
        for arm, model in (("baseline", "old"), ("candidate", "new"))
    }
    with create_temporary_project(
        case_count, target=f"builtin:{provider}", **arms, **config
    ) as workspace:
        time_command(workspace.root, "run", "--full")


def benchmark_slow_targets(options):
    ideal_s = 6000 * CALL_LATENCY_S / 64
    print_header("6,000 calls of 200 ms at concurrency 64", "Time", f"Over the ideal {ideal_s} s")

    def print_timing(name, duration_s, max_ratio=1.05):
        print_row(
            name,
            f"{duration_s:.2f} s",
            check_target(f"{duration_s / ideal_s:.3f}×", duration_s <= max_ratio * ideal_s),
        )

    for kind, app in (("Sync target", SLEEPING_APP), ("Async target", ASYNC_SLEEPING_APP)):
        with create_temporary_project(1000, app, concurrency=64) as workspace:
            time_command(workspace.root, "run", "--full")
            print_timing(kind, float((workspace.root / "span").read_text()))
    # Run sequentially, the target and the judge would take twice `ideal_s`.
    with ProviderServer(judge := TimedScript(CALL_LATENCY_S, grade_by_reference)) as server:
        metric_config = {"evaluators": ["correctness"], "metrics": {"primary": "correctness"}}
        config = {"concurrency": 64, "judge": build_judge_config(server), **metric_config}
        with create_temporary_project(1000, ASYNC_SLEEPING_APP, **config) as workspace:
            call_counts = time_command(workspace.root, "run", "--full", "--json").json["calls"]
        print_timing(
            f"And {call_counts['judge']:,} judge calls of 200 ms",
            judge.duration_s + CALL_LATENCY_S,
            most=1.25,
        )


def benchmark_high_concurrency(options):
    print_header("6,144 calls of 2 s at concurrency 512", "Max in flight", "Over the ideal 24 s")
    for provider in ("anthropic", "openai"):
        with ProviderServer(script := TimedScript(2)) as server:
            run_through_sdk(server, provider, 1024, concurrency=512)
        max_in_flight = server.max_in_flight
        print_row(
            f"`builtin:{provider}`",
            check_target(str(max_in_flight), max_in_flight == 512),
            f"{script.duration_s / 24:.2f}×",
        )


LIMIT_FACTORIES = {
    "Token bucket": rate_limits.create_token_bucket,
    "Bucket of 0.1 s": partial(rate_limits.create_token_bucket, burst_s=0.1),
    "Fixed window": rate_limits.create_fixed_window,
    "Sliding window": rate_limits.create_sliding_window,
}
WINDOW_SIZES_S = {
    "Token bucket": (0.1, 1, 10, 60),
    "Fixed window": (1, 10, 60),
    "Sliding window": (1, 10, 60),
}
STARTUP_S = 3


def measure_rate_limited_run(admit_call, call_count):
    with ProviderServer(script := TimedScript(0.05, admit_call=admit_call)) as server:
        run_through_sdk(server, "openai", call_count // 6, concurrency=64)
    assert len(server.calls) - script.throttled_count == call_count
    return call_count / script.duration_s, script.throttled_count / len(server.calls)


def benchmark_rate_limits(options):
    for rate in map(int, options.rates.split(",")):
        call_count, runs = 60 * rate, {}
        title = f"{call_count:,} calls, {rate} a second allowed, concurrency 64"
        print_header(title, "Utilization", "Throttled")
        # The runs are I/O-bound and can overlap. Only their startup needs a core each.
        with ThreadPoolExecutor(options.side_by_side) as pool:
            for name, create_limit in LIMIT_FACTORIES.items():
                exact_limit, rounded_limit = (
                    create_limit(rate),
                    rate_limits.round_up_retry_after(create_limit(rate)),
                )
                for retry_after_mode, admit_call in (
                    ("exact waits", exact_limit),
                    ("whole seconds", rounded_limit),
                ):
                    runs[f"{name}, {retry_after_mode}"] = pool.submit(
                        measure_rate_limited_run, admit_call, call_count
                    )
                    time.sleep(STARTUP_S)
        for name, run in runs.items():
            achieved_rate, throttled_fraction = run.result()
            utilization = achieved_rate / rate
            print_row(
                name,
                check_target(f"{utilization:.0%}", utilization >= 0.9),
                check_target(f"{throttled_fraction:.1%}", throttled_fraction < 0.05),
            )


def simulate_random_run(create_limit, window_s, rng):
    """Return the call count, utilization and throttled fraction for one random configuration."""
    rate, latency, concurrency, rate_multiplier = 1, 1, 0, 1
    # `concurrency` must suffice to reach the limit, and a window must admit at least 3 calls.
    while (
        concurrency < 1.5 * rate * max(rate_multiplier, 1) * (latency + 0.05) or rate * window_s < 3
    ):
        rate, latency = rng.choice([6, 13, 35, 90, 280]), rng.choice([0.01, 0.1, 0.4, 1.2, 2])
        concurrency = rng.choice([8, 24, 100, 200, 512])
        rate_multiplier = rng.choice([1, 1, 1, 1, 0.5, 2])
    half_duration_s = max(rng.choice([20, 40, 60]), 3 * window_s) / 2
    traffic = rate_limits.simulate_traffic(
        rate_limits.create_switching_limit(
            create_limit(rate, window_s),
            create_limit(rate * rate_multiplier, window_s),
            half_duration_s,
        ),
        call_count := int(half_duration_s * rate * (1 + rate_multiplier)),
        concurrency,
        retry_after_mode=rng.choice(rate_limits.RETRY_AFTER_MODES),
        latency=(0.5 * latency, 1.5 * latency),
        seed=rng.random(),
    )
    assert traffic.failed_count == 0
    duration_s = call_count / traffic.rate
    allowed_count = rate * (
        min(duration_s, half_duration_s) + rate_multiplier * max(duration_s - half_duration_s, 0)
    )
    return call_count, call_count / allowed_count, traffic.throttled_count / len(traffic.sent_times)


def benchmark_simulated_limits(options):
    """Report utilization for random configurations. A missed target here does not exit 1."""
    rng = random.Random(options.seed)
    miss_columns = "Misses, 1,000 calls or more", "Misses, fewer calls"
    print_header(
        "60 runs each", "Median utilization", "Lowest", "Median throttled", "Highest", *miss_columns
    )
    for name, window_sizes_s in WINDOW_SIZES_S.items():
        for window_s in window_sizes_s:
            runs = [simulate_random_run(LIMIT_FACTORIES[name], window_s, rng) for _ in range(60)]
            _, utilizations, throttled_fractions = zip(*runs, strict=True)
            long_run_misses, short_run_misses = [], []
            for call_count, run_utilization, run_throttled_fraction in runs:
                (long_run_misses if call_count >= 1000 else short_run_misses).append(
                    run_utilization < 0.9 or run_throttled_fraction >= 0.05
                )
            print_row(
                f"{name}, {window_s} s",
                *(f"{aggregate(utilizations):.0%}" for aggregate in (median, min)),
                *(f"{aggregate(throttled_fractions):.1%}" for aggregate in (median, max)),
                *(
                    f"{sum(miss_flags)} of {len(miss_flags)}"
                    for miss_flags in (long_run_misses, short_run_misses)
                ),
            )


PARTS = {
    "slow": benchmark_slow_targets,
    "wide": benchmark_high_concurrency,
    "limited": benchmark_rate_limits,
    "simulated": benchmark_simulated_limits,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, rates="50,20", side_by_side=4, seed=2)
