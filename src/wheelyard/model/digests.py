"""Short names for values."""

import hashlib
import json


def digest_of(value: object) -> str:
    """A digest of anything that JSON can hold, dataclasses included."""
    text = json.dumps(value, sort_keys=True, default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
