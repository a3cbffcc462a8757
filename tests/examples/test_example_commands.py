"""What every example's command line does."""

import pytest
from example_support import run


@pytest.mark.parametrize(
    "script", ["duplicates.py", "gateway.py", "batcher.py", "shop.py", "chat/server.py"]
)
def test_it_explains_itself(script):
    status, out, err = run(script, "--help")
    assert (status, err) == (0, "")
    assert out.startswith("usage:")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("duplicates.py absent", "absent is not a folder"),
        ("gateway.py --period nan", "--period must be a number above zero"),
        ("gateway.py --database absent/readings.db", "unable to open database file"),
        ("batcher.py --size 0", "--size must be more than zero"),
        ("shop.py --flakiness 2", "--flakiness must be from 0 to 1"),
        ("chat/server.py --share 0", "set CHAT_SECRET"),
    ],
)
def test_bad_input_is_named_without_a_traceback(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.delenv("CHAT_SECRET", raising=False)
    status, _, err = run(*arguments.split(), cwd=tmp_path)
    assert status != 0
    assert complaint in err.splitlines()[-1]
    assert "Traceback" not in err
