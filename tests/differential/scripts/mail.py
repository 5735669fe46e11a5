import email
import email.policy
from email.message import EmailMessage

message = EmailMessage()
message["Subject"] = "Résumé"
message["Date"] = "Fri, 02 Jan 2026 03:04:05 +0100"
message.set_content("Bonjour")
message.add_attachment(b"\0\1", maintype="application", subtype="octet-stream", filename="a.bin")
parsed = email.message_from_bytes(bytes(message), policy=email.policy.default)
print(
    parsed["Subject"], parsed["Date"].datetime, [part.get_content() for part in parsed.iter_parts()]
)
