import html
import json

from support.products import URL, json_ld, meta, offer, prices, product, read


def shopify(*variants):
    data = json.dumps({"product": {"vendor": "Kiln", "variants": variants}})
    return f"<script>window.ShopifyAnalytics.meta.currency = 'JPY';\n var meta = {data}; track(meta);</script>"


def woocommerce(*variants):
    return f'<form data-product_id="5" data-product_variations="{html.escape(json.dumps(variants))}"></form>'


SIZES = shopify({"id": 1, "sku": "S", "price": 150000}, {"id": 2, "sku": "L", "price": 180000})


def test_shopify_counts_hundredths_even_of_yen():
    assert prices(SIZES) == {"S": "1500.00", "L": "1800.00"}
    assert read(SIZES)[0]["currency"] == "JPY"


def test_shopify_stock_comes_from_this_products_full_variants():
    other = json.dumps({"variants": [{"id": 9, "available": True}]})
    own = json.dumps(
        {"variants": [{"id": 1, "available": False, "compare_at_price": 200000}, {"id": 2, "available": True}]}
    )
    rows = read(SIZES, f"<script>a = {other}; b = {own}</script>")
    assert [(row["in_stock"], row.get("list_price_cents")) for row in rows] == [(False, 2000), (True, None)]


def test_the_featured_variant_changes_only_the_order():
    days = [read(SIZES, json_ld(product(sku, offer(1, availability="InStock"), name="Mug"))) for sku in "SL"]
    assert days[0] == days[1][::-1]


def test_the_category_stays_when_a_product_gains_a_variant():
    markup = json_ld(product("S", offer(1500), category="Cookware"))
    for script in (SIZES, shopify({"id": 1, "sku": "S", "price": 150000})):
        assert read(script.replace('"vendor"', '"type"'), markup)[0]["category"] == "Cookware"


def test_variants_without_a_sku_of_their_own_are_keyed_by_address():
    markup = woocommerce(*({"variation_id": n, "sku": "MUG", "display_price": n} for n in (7, 8)))
    assert prices(markup) == {f"{URL}?variation_id=7": "7.00", f"{URL}?variation_id=8": "8.00"}


def test_the_last_woocommerce_variant_keeps_its_key():
    markup = woocommerce({"variation_id": 7, "sku": "S", "display_price": 9.5, "is_in_stock": True})
    [row] = read(json_ld(product("PARENT", offer(9.5))), markup)
    assert (row["source_id"], row["currency"], row["in_stock"]) == ("S", "EUR", True)


def test_bigcommerce():
    price = {"without_tax": {"value": 10, "currency": "GBP"}, "with_tax": {"value": 12, "currency": "GBP"}}
    data = json.dumps({"product_attributes": {"sku": "A", "price": price}})
    assert prices(f"<script>var BCData = {data};</script>") == {"A": "12.00"}


def test_opengraph():
    tags = {"og:type": "product", "og:title": "Mug", "product:price:amount": "1.299,00", "og:availability": "oos"}
    [row] = read(meta(tags | {"product:sale_price:amount": "999"}))
    assert (row["price_cents"], row["list_price_cents"], row["availability"]) == (999, 1299, "OutOfStock")


def test_an_empty_shell_is_no_product():
    assert read(meta({"og:type": "product", "og:title": "Shop"})) == []
