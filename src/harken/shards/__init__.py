"""Tar shards and their index. docs/formats.md describes the files."""
