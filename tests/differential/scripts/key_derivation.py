import hashlib

print(hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 600_000).hex())
for name in ("md5", "sha1", "sha224", "SHA256", "sha384", "sha512", "sha3_256"):
    for password in (b"", bytearray(b"p" * 200)):
        print(name, hashlib.pbkdf2_hmac(name, password, memoryview(b"salt"), 3, dklen=70).hex())

for arguments in [
    ("sha1", "text", b"", 1),
    ("sha1", b"", 5, 1),
    ("sha1", b"", b"", 0),
    ("sha1", b"", b"", 1, 0),
    ("unknown", b"", b"", 1),
]:
    try:
        hashlib.pbkdf2_hmac(*arguments)
    except (TypeError, ValueError) as error:
        print("TypeError" if isinstance(error, TypeError) else "ValueError")
