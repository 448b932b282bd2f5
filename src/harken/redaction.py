"""Taking credentials out of any text that names a URL or a command, before it is shown."""

import re

# A URL that has been taken for a path has lost one of its slashes.
_SCHEME = r"(?:\b[a-zA-Z][\w+.-]{1,20}://|\bhttps?:/)"
_END = r"""(?=[.,:;)]?(?:[\s'"`]|$))"""
_USER = re.compile(rf"({_SCHEME})[^/\s]*@")
# The path before the query may have spaces.
_QUERY = re.compile(rf"""({_SCHEME}[^?\n]*)\?(?=[\w%&=])[^\s'"`]*?{_END}""")
_IN_COMMAND = re.compile(
    r"""(authorization: *(?:\w+ +)?|\s(?:-u|--user)[ =]+['"]?[^\s:'"]+:)[^\s'"]+""", re.I
)


def redacted(text: object) -> str:
    """Without a URL's `user:password@` and its query, which may hold a signature."""
    without_user = _USER.sub(r"\1", str(text))
    return _IN_COMMAND.sub(r"\1...", _QUERY.sub(r"\1", without_user))
