"""Taking credentials out of any text that names a URL or a command, before it is shown."""

import re

# A URL that has passed through `Path` has only one slash after its scheme.
_SCHEME = r"(?:\b[a-zA-Z][\w+.-]{1,20}://|\b(?:https?|s3a?|gc?s|s?ftps?|az|abfss?):/)"
_END = r"""(?=['.,:;)]*(?:[\s"`]|$))"""
# A secret key may have slashes, and a number after the colon is a port.
_USER = re.compile(rf"({_SCHEME})(?:[^/\s]*|[^/\s:\[]+:(?!\d+/)[^\s@]*)@")
# The path before the query may have spaces.
_QUERY = re.compile(rf"""({_SCHEME}[^?\n]*)\?(?=[\w%&=])[^\s"`]*?{_END}""")
_HEADER = r"authorization: *(?:\w+ +)?|-(?:key|token): *"
_FLAG = r"""\s(?:-u *|--user[ =]+)['"]?[^\s:'"]+:|--(?:password|token)[ =]['"]?"""
_IN_COMMAND = re.compile(rf"""({_HEADER}|{_FLAG})[^\s'"]+""", re.I)


def redacted(text: object) -> str:
    """Remove a URL's `user:password@` and query, and the secrets in a command's arguments."""
    without_user = _USER.sub(r"\1", str(text))
    return _IN_COMMAND.sub(r"\1...", _QUERY.sub(r"\1", without_user))
