"""What the errors of deltalake and its object store mean: wait, or have a person mend something."""

import re

from deltalake.exceptions import DeltaProtocolError, SchemaMismatchError, TableNotFoundError

from listory.core.errors import ConfigError, ListoryError, Unavailable
from listory.core.text import mask_credentials, printable

# The library has one class for all of these, so only their text tells them apart.
_MENDABLE = {
    r"NoSuchBucket": "its bucket does not exist",
    r"\b(401 Unauthorized|403 Forbidden)|InvalidToken|InvalidAccessKeyId": (
        "the object store refused the credentials; check AWS_ACCESS_KEY_ID, "
        "AWS_SECRET_ACCESS_KEY and their rights"
    ),
    r"credential provider was not enabled|no providers in chain provided credentials": (
        "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    ),
    r"URL scheme is not allowed": "AWS_ENDPOINT_URL is http://, which needs AWS_ALLOW_HTTP=true",
    r"AuthorizationHeaderMalformed|redirect without LOCATION": "AWS_REGION is not the bucket's",
    r"501 Not Implemented": "the object store lacks conditional writes, which commits need",
    r"Generic Config error": "an AWS_ variable has a value that makes no sense",
    r"Permission ?denied|Read-?only ?file ?system": "this process may not read or write there",
    r"Not a directory|Invalid table location|Could not create local": "it cannot be a folder",
}
# A server's answer may repeat the key's id, the session's token and the signed request.
_BODY = re.compile(r"<(\?xml|Error>).*", re.DOTALL)
_CODE = re.compile(r"<Code>(\w{1,60})</Code>")
_DECORATION = re.compile(r"\x1b\[\d+m|↳|\?\S+=\S*")


def classify(error: Exception, location: str) -> ListoryError:
    text, failure = str(error), f"cannot use the history at {location}"
    code = f" ({found[1]})" if (found := _CODE.search(text)) else ""
    for pattern, meaning in _MENDABLE.items():
        if re.search(pattern, text, re.IGNORECASE):
            return ConfigError(f"{failure}: {meaning}{code}")
    if isinstance(error, TableNotFoundError):
        return ConfigError(f"there is no history at {location}; run listory apply")
    cause = mask_credentials(" ".join(_DECORATION.sub("", _BODY.sub("", text)).split()))
    cause = printable(cause if len(cause) <= 300 else f"{cause[:100]} ... {cause[-195:]}")
    is_lasting = isinstance(error, DeltaProtocolError | SchemaMismatchError)
    return (ConfigError if is_lasting else Unavailable)(f"{failure}: {cause}{code}")
