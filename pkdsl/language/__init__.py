"""The .pkm language: from text to a checked model, and from estimates back to text."""

from pkdsl.language.agreement import check_text
from pkdsl.language.editable import load, parse
from pkdsl.language.edits.estimates import rewrite
from pkdsl.language.review import warnings

__all__ = ["check_text", "load", "parse", "rewrite", "warnings"]
