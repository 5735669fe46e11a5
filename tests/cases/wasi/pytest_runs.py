# on = ["wasi"]
# [files]
# "test_sum.py" = """
# def test_right(tmp_path, capfd):
#     print("one")
#     assert capfd.readouterr().out == "one\\n" and tmp_path.is_dir()
# def test_wrong():
#     print("shown with the failure")
#     assert sum([1, 2]) == 4
# """
# [[run]]
# has.output = "1 failed, 1 passed"
# lacks.hint = "wasi"
# [[run]]
# flags = "--write"
# has.output = "-\nshown with the failure\n"
import pytest

assert pytest.main(["-q"]) == pytest.ExitCode.TESTS_FAILED
