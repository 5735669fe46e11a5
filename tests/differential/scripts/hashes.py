import base64
import hashlib
import hmac
import secrets

for name in ["md5", "sha1", "sha256", "sha512", "sha3_256", "blake2b"]:
    print(name, hashlib.new(name, "é".encode()).hexdigest()[:20])
print(hmac.new(b"key", b"message", "sha256").hexdigest(), len(secrets.token_hex(8)))
print(hashlib.pbkdf2_hmac("sha256", b"word", b"salt", 50, 40).hex())
print(base64.urlsafe_b64encode(b"\xfb\xff?"), base64.b32decode("NBUQ===="))
