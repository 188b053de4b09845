"""Finding each of our products' likeliest partners among another shop's, without comparing every pair."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import pyarrow as pa

from scrapeledger.rivals.likeness import Description, Likeness, likeness
from scrapeledger.sql import Connection, registered

MOST_CANDIDATES = 3
_COMPARED = 12
"""How many of theirs are compared in full with each of ours."""
_MOST_LOOKED_UP = 1500
"""Each of ours is looked up by its rarest words, until those lead to this many of theirs."""
_OURS_AT_ONCE = 5000
_LEAST_SHOWN = -0.3
_GOOD_SCORE, _SMALL_LEAD = 0.8, 0.01
_FAIR_SCORE, _WIDE_LEAD = 0.55, 0.42


class Partner(NamedTuple):
    """One of theirs that may be one of ours. Each is given by its place in its list."""

    ours: int
    theirs: int
    likeness: Likeness
    is_likely: bool


def find_candidates(
    db: Connection, ours: list[Description], theirs: list[Description], excluded: Collection[tuple[int, int]] = ()
) -> Iterator[Partner]:
    """Up to three for each of ours, best first. One is likely if each is the other's best, by a margin."""
    counts = Counter(word for product in (*ours, *theirs) for word in product.words)
    # A few items say little of how rare a word is, so a hundred unseen ones are counted in.
    weights = {word: math.log((len(ours) + len(theirs) + 100) / number) for word, number in counts.items()}
    best: dict[int, list[tuple[int, Likeness]]] = {}
    scores_of_theirs: defaultdict[int, list[float]] = defaultdict(list)
    for number, others in _sharing_words(db, ours, theirs):
        compared = [
            (other, likeness(ours[number], theirs[other], weights))
            for other in others
            if (number, other) not in excluded
        ]
        best[number] = sorted(compared, key=lambda pair: -pair[1].score)[:MOST_CANDIDATES]
        for other, found in best[number]:
            scores_of_theirs[other].append(found.score)
    for number, candidates in sorted(best.items()):
        for other, found in candidates:
            scores = sorted([*(each.score for _, each in candidates), *scores_of_theirs[other], _LEAST_SHOWN])
            # Its own score is there twice.
            lead = found.score - scores[-3] if found.score == scores[-1] else 0
            if found.score > _LEAST_SHOWN:
                yield Partner(number, other, found, _is_likely(found, lead))


def _is_likely(found: Likeness, lead: float) -> bool:
    """A long title shares little with a short one, so a fair score will do if no other is near."""
    if found.is_ruled_out:
        return False
    return (found.score >= _GOOD_SCORE and lead >= _SMALL_LEAD) or (found.score >= _FAIR_SCORE and lead >= _WIDE_LEAD)


def _sharing_words(
    db: Connection, ours: list[Description], theirs: list[Description]
) -> Iterator[tuple[int, list[int]]]:
    """For each of ours, those of theirs with which it has the most rare words and model numbers in common."""
    with registered(db, "our_words", _words_of(ours)), registered(db, "their_words", _words_of(theirs)):
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE theirs AS SELECT other, word, size
                    FROM (SELECT number AS other, unnest(words) AS word, len(words) AS size FROM their_words);
                CREATE OR REPLACE TEMP TABLE ours AS
                    SELECT number, word, ln({len(theirs) + 100} / items) AS weight
                    FROM (SELECT number, unnest(words) AS word FROM our_words)
                    JOIN (SELECT word, count(*) AS items FROM theirs GROUP BY word) USING (word)
                    WINDOW so_far AS (PARTITION BY number ORDER BY items, word)
                    QUALIFY sum(items) OVER so_far <= if(row_number() OVER so_far <= 2, 3, 1) * {_MOST_LOOKED_UP}"""
        )
    for start in range(0, len(ours), _OURS_AT_ONCE):
        yield from db.execute(
            f"""SELECT number, arg_max(other, shared, {_COMPARED}) FROM (
                    SELECT number, other, round(sum(weight) / pow(any_value(size), 0.25), 6) - other / 1e13 AS shared
                    FROM ours JOIN theirs USING (word) WHERE number >= {start} AND number < {start + _OURS_AT_ONCE}
                    GROUP BY number, other)
                GROUP BY number"""
        ).fetchall()


def _words_of(products: list[Description]) -> pa.Table:
    """A model number counts twice. Shops add to its end, so its start is a word too."""
    words = [
        list(
            {*product.words, *(mark + part for code in product.codes for mark, part in (("=", code), ("<", code[:6])))}
        )
        for product in products
    ]
    return pa.table(
        {"number": pa.array(range(len(words)), pa.int32()), "words": pa.array(words, pa.list_(pa.string()))}
    )
