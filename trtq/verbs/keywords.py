"""The keywords of a verb that hands its options on to dataclasses."""

from __future__ import annotations

from dataclasses import fields
from inspect import signature
from typing import Any, Callable, Iterable

from trtq.runtime.errors import InputError, nearest


def check_keywords(verb: Callable[..., Any], given: Iterable[str], *settings: type) -> None:
    """Refuse a keyword that is neither a parameter of `verb` nor a field of one of `settings`."""
    known = [each.name for each in signature(verb).parameters.values() if each.kind != each.VAR_KEYWORD]
    known += [field.name for each in settings for field in fields(each)]
    for name in given:
        if name not in known:
            remedy = nearest(name, known) or f" It takes {', '.join(sorted(known))}."
            raise InputError(f"trtq.{verb.__name__} has no keyword {name!r}.{remedy}")
