import unicodedata

text = "Crème brûlée ﬁn 日本 🙂"
print(
    unicodedata.normalize("NFKD", text).encode("ascii", "ignore"),
    unicodedata.name("🙂"),
    "\N{DEGREE SIGN}",
)
for codec in ["utf-16", "cp1252", "shift_jis", "gbk", "koi8_r", "mac_roman", "unicode_escape"]:
    print(codec, text.encode(codec, "replace").hex())
print(
    "bücher.example".encode("idna"),
    b"\xff".decode(errors="surrogateescape").encode(errors="surrogateescape"),
)
