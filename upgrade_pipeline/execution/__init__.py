"""Execution of billable calls: user code, timeouts, retries, rate limits and the budget."""
