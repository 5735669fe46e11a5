import io

from PIL import Image, ImageDraw, ImageFilter, ImageFont

image = Image.new("RGB", (64, 48), "teal")
ImageDraw.Draw(image).text((2, 2), "Hi", fill="white", font=ImageFont.load_default(20))
print(image.getpixel((60, 40)), image.convert("L").getextrema()[1] > 200)
print(image.filter(ImageFilter.BLUR).rotate(90, expand=True).resize((8, 8)).size)

saved = {}
for kind in ("PNG", "GIF", "JPEG"):
    saved[kind] = io.BytesIO()
    image.save(saved[kind], kind)
    with Image.open(saved[kind]) as again:
        print(again.format, again.size, abs(again.convert("RGB").getpixel((60, 40))[1] - 128) < 4)

# libjpeg reports a damaged table with longjmp.
damaged = saved["JPEG"].getvalue().replace(b"\xff\xc4\x00\x1f\x00", b"\xff\xc4\x00\x1f\x0f")
try:
    Image.open(io.BytesIO(damaged)).load()
except OSError as error:
    print(error)
