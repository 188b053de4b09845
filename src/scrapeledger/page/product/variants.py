"""Lists of variants from several sources, made into one whose keys and values hold from day to day."""

from scrapeledger.page.product.found import SHARED, Row, best_offer, filled, value_in


def distinct(rows: list[Row]) -> list[Row]:
    """One row for each key. Variants that repeat a SKU are told apart by their own addresses, if they have any."""
    by_key: dict[object, dict[object, list[Row]]] = {}
    for row in rows:
        sku, address = value_in(row, "sku"), value_in(row, "source_id")
        by_key.setdefault(sku or address, {}).setdefault(address, []).append(row)
    kept = []
    for by_address in by_key.values():
        for row in map(best_offer, by_address.values()):
            kept.append(row | {"source_id": row["sku"]} if "sku" in row and len(by_address) == 1 else row)
    return kept


def common_to(rows: list[Row]) -> Row:
    """What these rows agree on, of the fields that hold for any variant."""
    names = (SHARED | {"currency"}) & rows[0].keys()
    return {name: rows[0][name] for name in names if all(row.get(name) == rows[0][name] for row in rows)}


def combined(trusted: list[Row], others: list[Row]) -> list[Row]:
    """The source that lists more variants decides which rows there are."""
    if not trusted or not others:
        return trusted or others
    if len(trusted) == len(others) == 1:
        return [filled(trusted[0], others[0])]
    return _matched(trusted, others) if len(trusted) >= len(others) else _matched(others, trusted)


def with_platform(marked: list[Row], embedded: list[Row]) -> list[Row]:
    """A platform lists every variant each day, while a theme's markup may follow whichever are in stock."""
    lists_variants = bool(embedded) and "product_url" in embedded[0]
    if not marked or not lists_variants or len(marked) > len(embedded):
        return combined(marked, embedded)
    featured = value_in(marked[0], "sku")
    return sorted(_matched(embedded, marked), key=lambda row: value_in(row, "sku") != featured)


def _matched(leading: list[Row], others: list[Row]) -> list[Row]:
    common = common_to(others)
    # A lone row describes whichever variant is featured today, so its stock and barcode would come and go.
    by_key = {value_in(row, "source_id"): row for row in others} if len(others) > 1 else {}
    return [common | filled(row, by_key.get(value_in(row, "source_id"), {})) for row in leading]
