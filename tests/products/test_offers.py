import pytest

from support.products import json_ld, offer, prices, product, read


def specified(*parts):
    return {"priceSpecification": list(parts)}


@pytest.mark.parametrize(
    "other",
    [
        {"itemCondition": "Used"},
        {"priceCurrency": "GBP"},
        {"eligibleCustomerType": "http://purl.org/goodrelations/v1#Business"},
        {"businessFunction": "http://purl.org/goodrelations/v1#LeaseOut"},
    ],
)
def test_a_cheaper_offer_on_other_terms_is_not_the_price(other):
    offers = [offer(2, **other), offer(9)]
    assert prices(json_ld(product("A", offers))) == {"A": "9.00"}
    assert prices(*(json_ld(product("A", each)) for each in offers)) == {"A": "9.00"}


@pytest.mark.parametrize(
    "other",
    [
        {"unitCode": "KGM"},
        {"priceCurrency": "GBP"},
        {"priceComponentType": "https://schema.org/Installment"},
        {"valueAddedTaxIncluded": False},
    ],
)
def test_a_cheaper_specification_on_other_terms_is_not_the_price(other):
    assert prices(json_ld(product("A", specified(offer(2, **other), offer(9))))) == {"A": "9.00"}


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (offer(9, priceType="SalePrice"), (9, 12)),
        (offer(9, priceType="SalePrice", validThrough="2020-01-01"), (12, None)),
        (offer(2000, priceType="ListPrice", priceCurrency="JPY"), (12, None)),
    ],
)
def test_a_specification_beside_the_offers_own_price(part, expected):
    [row] = read(json_ld(product("A", offer(12) | specified(part))))
    assert (row["price_cents"], row.get("list_price_cents")) == expected


@pytest.mark.parametrize(
    "offers",
    [
        specified(offer(12, priceType="MSRP")),
        [offer(4, itemCondition="UsedCondition"), offer(0, availability="OutOfStock")],
        offer("12.000", priceCurrency="CLP"),
    ],
)
def test_no_price_is_better_than_another_one(offers):
    assert prices(json_ld(product("A", offers))) == {"A": None}
