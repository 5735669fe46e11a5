# on = ["open", "wasi"]
# files."test_right.py" = "def test(tmp_path, capfd):\n print('one')\n assert capfd.readouterr().out == 'one\\n' and tmp_path.is_dir()"
# files."test_wrong.py" = "def test():\n print('shown with the failure')\n assert sum([1, 2]) == 4"
# [[run]]
# has.output = "1 failed, 1 passed"
# lacks.hint = "wasi"
# [[run]]
# flags = "--write"
# has.output = "-\nshown with the failure\n"
import pytest

assert pytest.main(["-q"]) == pytest.ExitCode.TESTS_FAILED
