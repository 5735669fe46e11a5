import gc
import io

import kiwisolver
import matplotlib.pyplot as plt
import numpy as np
from matplotlib import ft2font
from PIL import Image

figure, (left, right) = plt.subplots(1, 2, figsize=(4, 2), dpi=50, layout="constrained")
left.bar(["north", "south"], [220, 120], color="red")
left.set_title(r"Sales $\sqrt{x}$")
right.contourf(np.arange(16).reshape(4, 4))
right.triplot([0, 3, 0, 3], [0, 0, 3, 3])

figure.savefig("chart.png")
with Image.open("chart.png") as image:
    print(image.size, (np.asarray(image.convert("RGB")) == (255, 0, 0)).all(axis=2).sum() > 500)
svg = io.StringIO()
figure.savefig(svg, format="svg")
print("<svg" in svg.getvalue(), "<!-- north -->" in svg.getvalue())

# This error is a C++ exception until it reaches Python.
try:
    ft2font.FT2Font(io.BytesIO(b"not a font"))
except RuntimeError as error:
    print(type(error).__name__)

# The garbage collector has to clear an object of the layout's solver to break this cycle.
variable = kiwisolver.Variable()
variable.setContext(variable)
del variable
print(gc.collect() > 0)
