import pytest

from mock_vendor import serve_vendor


@pytest.fixture
def vendor(monkeypatch):
    with serve_vendor() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(autouse=True)
def _skip_report_rendering(monkeypatch):
    """Rendering the HTML report would dominate these tests' time, and is tested elsewhere."""
    monkeypatch.setattr("aigc_bench.api.run_result.write_reports", lambda run: None)
