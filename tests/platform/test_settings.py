import pytest

from roost_platform.settings import Settings, read_settings


def test_a_log_level_is_read_in_any_case_and_a_wrong_one_is_refused_by_name(monkeypatch):
    for name, value in {"NATS_URL": "unused", "KEY": "k" * 32, "LOG_LEVEL": "debug "}.items():
        monkeypatch.setenv(f"ROOST_{name}", value)
    assert read_settings(Settings).log_level == "DEBUG"
    monkeypatch.setenv("ROOST_LOG_LEVEL", "verbose")
    with pytest.raises(SystemExit, match=r"ROOST_LOG_LEVEL: .*write debug, info"):
        read_settings(Settings)
