"""Reads a file of ratings: user, item and rating first on each line, as MovieLens writes them."""

import math
import re
from pathlib import Path

import numpy as np


def read_ratings(path):
    """Rows, columns and ratings. Fields end at `::`, tabs, semicolons, commas or spaces."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as that.") from error
    triples = []
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    for number, line in filled:
        separator = next((mark for mark in ("::", "\t", ";", ",") if mark in line), None)
        fields = [field.strip().strip('"') for field in line.split(separator)]
        try:
            user, item, rating = fields[:3]
            if not (math.isfinite(rating := float(rating)) and user and item):
                raise ValueError(rating)
            triples.append((user, item, rating))
        except ValueError:
            if number != filled[0][0] or re.search(r"\d", line):  # else it is a heading
                found = f"expected a user, an item and a rating; got {line[:60]!r}"
                raise ValueError(f"{path}, line {number}: {found}.") from None
    if not triples:
        raise ValueError(f"{path} holds no ratings.")
    users, items, ratings = zip(*triples, strict=True)
    rows, columns = (np.unique(names, return_inverse=True)[1] for names in (users, items))
    return rows, columns, np.array(ratings)
