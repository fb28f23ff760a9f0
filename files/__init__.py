"""Bytes, archives and JSON."""

from pathlib import Path

SAMPLE = Path(__file__).with_name("sample.jsonl")
"""A few model-written dialogues, for trying a command without data of your own."""
