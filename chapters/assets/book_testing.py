"""A pytest plugin for what a machine may lack: the public data, a browser or a built site."""

import os
from collections.abc import Generator
from functools import cache

import pytest
from book_outputs import missing_data

from ruletask.display import STILL_VARIABLE

# Every reason for missing data names this variable.
DATA_VARIABLE = "RULETASK_DATA"


def pytest_configure(config: pytest.Config) -> None:
    os.environ[STILL_VARIABLE] = "1"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    reason_for = cache(missing_data)
    for item in items:
        if item.path.suffix == ".ipynb" and (reason := reason_for(item.path)):
            item.add_marker(pytest.mark.skip(reason=reason))


def reason(report: pytest.TestReport) -> str:
    return report.longrepr[2].removeprefix("Skipped: ")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator:
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("CI") and DATA_VARIABLE in reason(report):
        report.outcome, report.longrepr = "failed", f"CI must have the data. {reason(report)}"
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Give all the reasons for skipping in one line, in place of pytest's line for each test."""
    terminalreporter.reportchars = terminalreporter.reportchars.replace("s", "")
    if skipped := terminalreporter.stats.get("skipped"):
        no_data = f"The public data could not be had: go online, or set {DATA_VARIABLE}."
        reasons = {no_data if DATA_VARIABLE in text else text for text in map(reason, skipped)}
        terminalreporter.write_line(f"{len(skipped)} tests skipped. {' '.join(sorted(reasons))}")
