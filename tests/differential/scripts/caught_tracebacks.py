import traceback
import warnings


def inner():
    return {}["key"]


try:
    try:
        inner()
    except KeyError as error:
        raise RuntimeError("wrapped") from error
except RuntimeError as error:
    print(
        [
            (frame.name, frame.lineno, frame.line)
            for frame in traceback.extract_tb(error.__cause__.__traceback__)
        ]
    )
    print(traceback.format_exception_only(error))
with warnings.catch_warnings(record=True) as caught:
    warnings.warn("careful", stacklevel=1)
print(caught[0].lineno, caught[0].category.__name__)
