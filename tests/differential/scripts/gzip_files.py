import gzip
import zlib

with gzip.open("log.gz", "wt", encoding="utf-8") as file:
    file.writelines(f"line {n} é\n" for n in range(10_000))
with gzip.open("log.gz", "rt", encoding="utf-8") as file:
    lines = file.readlines()
print(len(lines), lines[-1], zlib.crc32(b"hello"), zlib.decompress(zlib.compress(b"ab" * 9)))
