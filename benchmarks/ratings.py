"""Reads a file of ratings: user, item and rating first on each line, as MovieLens writes them."""

import re
from pathlib import Path

import numpy as np


def read_ratings(path):
    """Rows, columns and ratings. Fields end at `::`, tabs, semicolons, commas or spaces."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as that.") from error
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip(",; \t")]
    triples = []
    for number, line in filled:
        separator = next((mark for mark in ("::", "\t", ";", ",") if mark in line), None)
        user, item, rating, *_ = [field.strip().strip('"') for field in line.split(separator)] + [
            ""
        ] * 2
        if number == filled[0][0] and rating.lower() in ("rating", "score"):
            continue
        if not (user and item and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", rating)):
            found = f"expected a user, an item and a rating, in that order; got {line[:60]!r}"
            raise ValueError(f"{path}, line {number}: {found}.")
        triples.append((user, item, float(rating)))
    if not triples:
        raise ValueError(f"{path} holds no ratings.")
    users, items, ratings = zip(*triples, strict=True)
    rows, columns = (np.unique(names, return_inverse=True)[1] for names in (users, items))
    return rows, columns, np.array(ratings)
