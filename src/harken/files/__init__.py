"""Reading users' files and writing outputs safely."""

from harken.files.finding import cache_folder, fold_name, is_file, locate, open_binary
from harken.files.locks import locked
from harken.files.outputs import Outputs, new_folder
from harken.files.text import (
    ENCODING_VARIABLE,
    GZIP_MARK,
    MAX_LINE_CHARACTERS,
    check_unpacked,
    read_keyed_lines,
    read_lines,
    read_start,
    read_text,
)
from harken.files.writing import (
    MAX_NAME_BYTES,
    atomic_write,
    check_format,
    checksum,
    files_below,
    is_empty,
    is_stream,
    move_into,
    partial_beside,
    remove_partial,
    shortened,
    write_bytes,
    write_text,
)
