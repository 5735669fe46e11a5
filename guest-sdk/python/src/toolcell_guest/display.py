"""`display()`, `plt.show()` and their like, which add images to the run's result."""

from __future__ import annotations

import builtins
import sys
from _frozen_importlib import ModuleSpec
from _io import BytesIO

from toolcell_guest import after_import, rpc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# Models scale larger images down anyway, and some refuse them.
_MAX_SIDE_PIXELS = 2000
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")


def display(*values: Any, **_: Any) -> None:
    """Show each image or figure with the result, and print any other value."""
    for value in values:
        if isinstance(value, bytes) and value.startswith(_SIGNATURES):
            _send(value)
        elif not show_if_image(value):
            print(value if isinstance(value, str) else repr(value))


def show_if_image(value: Any) -> bool:
    figures, images = sys.modules.get("matplotlib.figure"), sys.modules.get("PIL.Image")
    if figures and isinstance(value, figures.Figure):
        _show_figure(value)
    elif images and isinstance(value, images.Image):
        _show_picture(value)
    elif isinstance(value, Image):
        _send(value.data)
    elif type(value).__module__ == "IPython.core.display" and type(value).__name__ == "Image":
        _send(value.data)
    else:
        return False
    return True


def _send(content: bytes) -> None:
    import binascii

    # The host adds a warning to the result for an image that it does not take.
    data = binascii.b2a_base64(content[: 8 << 20], newline=False).decode()
    rpc.request("Show", data=data)


def _show_figure(figure: Any, *_: Any, **__: Any) -> None:
    buffer = BytesIO()
    dpi = min(figure.dpi, _MAX_SIDE_PIXELS / max(figure.get_size_inches()))
    figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight")
    _send(buffer.getvalue())


def _show_picture(picture: Any, *_: Any, **__: Any) -> None:
    is_photo = picture.format == "JPEG"
    has_alpha = "A" in picture.mode or "transparency" in picture.info
    copy = picture.convert("RGBA" if has_alpha and not is_photo else "RGB")
    copy.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
    buffer = BytesIO()
    copy.save(buffer, "JPEG" if is_photo else "PNG")
    _send(buffer.getvalue())


def _change_pyplot(pyplot: Any) -> None:
    last_shown: list[Any] = []
    plain_savefig = pyplot.savefig

    def show(*_: Any, **__: Any) -> None:
        """Show the open figures with the result, and close them."""
        for number in pyplot.get_fignums():
            last_shown[:] = [pyplot.figure(number)]
            _show_figure(last_shown[0])
        pyplot.close("all")

    def savefig(*args: Any, **kwargs: Any) -> Any:
        # Scripts often save a figure after showing it, which would otherwise give a blank one.
        is_closed = last_shown and not pyplot.get_fignums()
        return (last_shown[0].savefig if is_closed else plain_savefig)(*args, **kwargs)

    savefig.__doc__ = plain_savefig.__doc__
    pyplot.show, pyplot.savefig = show, savefig
    pyplot.Figure.show = _show_figure


def _change_pillow(module: Any) -> None:
    module.Image.show = _show_picture


class Image:
    """An image file for `display`, given by its bytes or its name, as in IPython."""

    def __init__(self, data: Any = None, filename: Any = None, **_: Any) -> None:
        if not isinstance(data, bytes):
            with open(filename or data, "rb") as file:
                data = file.read()
        self.data = data


class _IPythonStandIn:
    """Provides `IPython.display`. It is the last finder, so an installed IPython wins."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_ours = name in ("IPython", "IPython.display")
        return ModuleSpec(name, self, is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Libraries that find IPython imported ask it for its version and its running shell.
        vars(module).update(version_info=(9, 0, 0), get_ipython=lambda: None)
        vars(module).update(display=display, Image=Image, clear_output=lambda wait=False: None)
        vars(module).update(Markdown=str, HTML=str, Latex=str, Math=str)


def install() -> None:
    vars(builtins)["display"] = display
    after_import.change("matplotlib.pyplot", _change_pyplot, below="/")
    after_import.change("PIL.Image", _change_pillow, below="/")
    after_import.change(
        "IPython.display", lambda module: vars(module).update(display=display), below="/"
    )
    sys.meta_path.append(_IPythonStandIn())
