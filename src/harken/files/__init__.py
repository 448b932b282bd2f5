"""Opening what users give us, and writing safely."""

from harken.files.finding import is_file, locate, loosely, open_binary
from harken.files.text import (
    ENCODING_VARIABLE,
    GZIP_MARK,
    MAX_LINE_CHARACTERS,
    check_unpacked,
    read_keyed_lines,
    read_lines,
    read_text,
)
from harken.files.writing import (
    atomic_folder,
    atomic_write,
    check_format,
    check_free,
    is_empty,
    locked,
    remove_partial,
    write_bytes,
    write_text,
)
