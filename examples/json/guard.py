"""Guards a function through Weir's /json. Run it beside `weir serve examples/json/limits.yaml`."""

import json
import os
import urllib.error
import urllib.request

WEIR = os.environ.get("WEIR_URL", "http://127.0.0.1:8080")


def seconds_to_wait(action: str, subject: str) -> int:
    """0 if the call may go ahead. It raises if Weir cannot say."""
    call = {"domain": "app", "descriptors": [{"entries": [{"key": action, "value": subject}]}]}
    try:
        urllib.request.urlopen(f"{WEIR}/json", json.dumps(call).encode(), timeout=5).close()
    except urllib.error.HTTPError as reply:
        if reply.code != 429:
            raise
        return int(reply.headers["Retry-After"])
    return 0


def send_code(phone: str) -> None:
    wait = seconds_to_wait("send_code", phone)
    print(f"try again in {wait} s" if wait else f"sent a code to {phone}")


for _ in range(4):
    send_code("+1 555 0100")
