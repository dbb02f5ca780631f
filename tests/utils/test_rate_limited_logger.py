from cascade.utils import rate_limited_logger
from cascade.utils.rate_limited_logger import RateLimitedLogger


def test_log_warning_once_per_key_and_interval(caplog, monkeypatch):
    logger = RateLimitedLogger()
    for seconds, key in [(0, "a"), (59, "a"), (59, "b"), (60, "a")]:
        monkeypatch.setattr(rate_limited_logger, "monotonic", lambda now=seconds: now)
        logger.log_warning(key, f"{key} at {seconds}")
    assert caplog.messages == ["a at 0", "b at 59", "a at 60"]


def test_log_warning_removes_control_characters(caplog):
    RateLimitedLogger().log_warning("key", "a\x1b[2J\nb")
    assert caplog.messages == ["a[2Jb"]
