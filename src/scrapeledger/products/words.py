"""Shops' words for buying, stock and prices, in the major European and Asian languages. All patterns ignore case."""

import re


def _any_of(*lines: str, before: str = "", after: str = "") -> re.Pattern[str]:
    return re.compile(f"{before}(?:{'|'.join(lines)}){after}", re.IGNORECASE)


BUYING = _any_of(
    r"add.{0,3}(?:to|2).{0,3}(?:my |shopping )?(?:cart|bag|basket|trolley|order)|(?:cart|basket).add|add.?cart",
    r"(?<![a-z])to.?cart|buy.?(?:now|it now|button|btn|product)|(?:btn|button).{0,2}buy|btn.?cart|pre.?order now",
    r"in den (?:waren|einkaufs)|(?:zum )?warenkorb (?:legen|hinzu)|jetzt (?:kaufen|bestellen)|au panier|j.achète",
    r"al carr(?:it)?o|a la (?:cesta|bolsa)|al carrello|nel carrello|acquista ora|ao carrinho|à sacola|ao cesto",
    r"comprar|in (?:de |het |mijn )?winkel|aan winkel|i (?:varu|kund)(?:korg|vagn)|(?:i|til) (?:indkøbs)?kurv",
    r"i handle(?:kurv|vogn)|koriin|do koszyka|kup teraz|do košík|kosárba|[îi]n co[șşs]\b|[uv] (?:košaric|korpu)",
    r"į krepšelį|grozam|lisa (?:ostu)?korvi|στο καλάθι|в корзину|купит[ьи]|(?:в|у|до) кошик|в количка|sepete ekle",
    r"hemen al|[أا]ضف [إا]لى (?:ال)?(?:سل|عرب)|إضافة إلى السلة|افزودن به سبد|הוס\w+ ל(?:סל|עגלה)|カートに|カートへ",
    r"かごに|カゴに|バッグに|購入手続き|購入する|[加放]入[購购]物[車车袋]",
    r"(?:立即|立刻|馬上|马上|直接|我要)[購购][買买]|장바구니 ?(?:담기|에)|구매하기|바로 ?구매|vào giỏ|mua ngay",
    r"(?:ke|masukkan|\+) keranjang|beli sekarang|ke troli|(?:ใส่|ลง|ยัง)(?:ใน)?(?:ตะกร้า|รถเข็น)|ซื้อเลย|कार्ट में|अभी खरीदें",
)
BUY = _any_of(
    r"buy|order now|pre.?order|kaufen|bestellen|acheter|ajouter|commander|añadir|agregar|acquista|compra|aggiungi",
    r"adicionar|kopen|bestel|köp|køb|kjøp|osta|kup|kupuję|koupit|kúpiť|kupi|megveszem|cumpără|αγορά|купи|заказать",
    r"satın al|購入|[購购][買买]|장바구니|beli",
    after=r"(?: n[uå])?\W*",
)
"""Words that mean buying only when they are all that a button says."""

SOLD_OUT = _any_of(
    r"sold.?out|out.of.stock|unavailable|(?:not(?: currently)?|no longer) (?:available|in stock)|no longer sold",
    r"no stock|discontinued|ausverkauft|vergriffen|nicht (?:mehr )?(?:verfügbar|lieferbar|vorrätig|auf lager)|épuisé",
    r"indisponible|(?:plus|non|pas) (?:disponible|en stock)|rupture|hors stock|agotado|no (?:está )?disponible",
    r"(?:sin|fuera de) (?:stock|exist)|esaurito|non (?:è )?(?:più )?disponibile|esgotado|indisponível",
    r"(?:sem|fora de) (?:estoque|stock)|uitverkocht|niet (?:meer )?(?:op voorraad|leverbaar|beschikbaar)|slutsåld",
    r"slut i lager|tillfälligt slut|(?:ej|inte) i lager|u[dt]solgt|ikke på lager|loppuunmyyty|loppu varastosta",
    r"ei (?:varastossa|saatavilla)|niedostępn|wyprzedan|brak (?:w magazynie|na stanie|towaru)|vyprodáno|vypredané",
    r"(?:není|nie je) (?:sklad|na sklad)|nedostupn|elfogyott|nincs (?:készleten|raktáron)|stoc epuizat|indisponibil",
    r"nu este [îi]n stoc|rasprodano|εξαντλ|μη διαθέσιμο|нет (?:в наличии|на складе)|не в наличии|распродан",
    r"закончился|снят с|немає (?:в|у) наявності|изчерпан|няма наличност|tükendi|stokta yok|غير متوفر|نفذت الكمية",
    r"ناموجود|אזל|(?:לא|חסר) במלאי|在庫(?:切れ|なし|がありません)|売り?切れ|品切れ|完売|販売終了|[缺无無][货貨]",
    r"售[罄完]|已下架|품절|재고 ?없음|hết hàng|stok habis|tidak tersedia|สินค้าหมด|स्टॉक में नहीं",
)
IN_STOCK = _any_of(
    r"in.?stock|low stock|only \d+ left|\d+ available|^available(?: now| online)?\W*$|ready to ship|auf lager",
    r"lagernd|vorrätig|sofort (?:lieferbar|verfügbar|versandfertig)|^(?:lieferbar|verfügbar)|en stock",
    r"^disponib(?:le|ile|il)\W*$|hay existencias|\d+ disponib|disponibilità immediata|em (?:estoque|stock)",
    r"^disponível\W*$|op voorraad|\bi lager|på lager|varastossa|^(?:produkt )?dostępny|w magazynie|na stanie|skladem",
    r"skladom|na sklade|raktáron|készleten|[îi]n stoc\b|na zalihi|άμεσα διαθέσιμο|σε απόθεμα|в наличии",
    r"[ву] наявності|в наличност|stokta|^متوفر|موجود در انبار|במלאי|在庫(?:あり|有り?)|残り\d+点|[有现現][货貨]",
    r"有[库庫]存|재고 ?있음|còn hàng|stok tersedia|มีสินค้า|स्टॉक में है",
)
"""To be tried after `SOLD_OUT`, whose phrases often hold one of these."""
STOCK_CAPTION = _any_of(
    r"availability|stock(?: status)?|status|verfügbarkeit|lagerbestand|disponibilit[éà]|disponibilidade?",
    r"beschikbaarheid|dostępność|dostupnost|lagerstatus|наличие|在庫(?:状況)?",
    after=r" ?[:：]",
)
NONE_LEFT = re.compile(r"(?<![\d.,])0 (?:\w+ )?(?:available|in stock|left)|stock: ?0(?![\d.,])", re.IGNORECASE)
NEGATION = re.compile(r"\b(?:not?|back|soon|nicht|wieder|bald|pas|bientôt|non|não|niet|nie|не)\b", re.IGNORECASE)
LATER = _any_of(
    r"pre.?order|back.?order|vorbestell|nachbestell|précommande|preventa|preordin|pré-venda|предзаказ|под заказ|予約",
    r"[预預][售購]",
)
NOTIFYING = _any_of(
    r"(?:notify|e.?mail|alert) me\b|benachrichtig|(?:prévenez|prévenir|avertir|m.alerter)|av[ií]s[ae].?m[ei]|powiadom",
    r"сообщить о поступ|уведомить|gelince haber|入荷(?:お知らせ|通知)|到[货貨]通知|貨到通知|재입고",
)
NOT_A_STATEMENT = _any_of(
    r"\b(?:page|(?:web)?site|service|server|content|seite|página|pagina|strona|страница)\b|ページ|[页頁]面",
    r"\b(?:if|when|once|until|may|might|hide|show|wenn|sobald|falls|si|lorsque|quand|cuando|quando|zodra|gdy|если",
    r"когда)\b|\b(?:sizes?|colou?rs?|variants?|options?|combination|stores?|pick.?up|collection|delivery|shipping",
    r"reviews?|image)\b|größe|farbe|filiale|markt|abholung|taille|magasin|talla|tienda|taglia|negozio|loja|maat",
    r"winkel|butik|rozmiar|размер|магазин|サイズ|店舗|場合|门店|門市|\?",
)
"""Words that make a line about stock conditional, or true of only one size, one store or the page itself."""
APOLOGY = _any_of(
    r"\b(?:sorry|w?h?oops|error|not found|maintenance|fehler|leider|erreur|désolé|lo sentimos|errore|erro|ошибка)\b",
    r"エラー|抱歉",
)
NO_PRICE = _any_of(
    r"price (?:on|upon) (?:request|application)|(?:call|contact us|log ?in|sign in) (?:for|to see) (?:the |a )?price\b",
    r"see price in|preis auf anfrage|prix sur demande|consultar precio|precio a consultar|prezzo su richiesta",
    r"sob consulta|prijs op aanvraag|zapytaj o cenę|цена по запросу|価格はお問い?合",
)

NEXT_PAGE = (
    "next|older|(?:load|show) more|weiter|nächste|suivante?|siguiente|successiv[ao]|próxim[ao]|volgende|następna|nästa"
    "|neste|næste"
)
"""A pattern for the words on a link to a list's next page."""

PRICE_NAMES = "rice preis prix precio prezzo preco prijs pris hinta cena cijena pret fiyat harga kakaku"
"""Parts of the class names of price tags."""
PRICE = _any_of(
    r"\b(?:price|preis|prix|precio|prezzo|preço|prijs|pris|hinta|cena|ár|preț|τιμή|цена|ціна|fiyatı?|giá(?: bán)?",
    r"harga)|価格|[特售网網][价價]|[价價]格|판매가|가격|ราคา|السعر|מחיר",
    after=r"(?:\W|\d+ ?折|税込)*$",
)
"""A caption that calls the amount after it the price."""
SALE_PRICE = _any_of(r"^(?:sale|now|(?:sale|special|our|your) price|jetzt|ahora|maintenant|nu)", after=r"\W*$")
"""A caption that calls the amount after it the one to pay."""
FORMER_PRICE = _any_of(
    r"\b(?:was|rrp|msrp|m\.?r\.?p|uvp|pvpr|originally|(?:list|original|old|retail) price|compare at|statt|vorher",
    r"bisher|(?:alter|ursprünglicher) preis|antes|precio (?:anterior|original)|au lieu de|avant|ancien prix",
    r"prix conseillé|anziché|invece di|prezzo (?:di listino|consigliato)|adviesprijs|ord(?:\.|inarie) pris",
    r"før(?:pris)?|vejl\. pris|cena (?:regularna|katalogowa)|(?:původní|běžná) cena|eredeti ár|старая цена",
    r"eski fiyat|giá (?:gốc|niêm yết))|定価|(?:希望小売|参考)価格|[原定市][价價]|市[场場][价價]|建議售價|정가",
    r"소비자가|ราคาปกติ",
    after=r"\W*$",
)
_MEASURE = r"(?:[km]?g|[mc]?l|lit(?:er|re|ro)|kilo|(?:fl\.? ?)?oz|ounce|lb|m[²2]?|sq\.? ?ft|count|кг|л)"
OTHER_SUM_BEFORE = _any_of(
    r"\b(?:(?<!free )(?:shipping|delivery|postage)(?: costs?| fee| from)?|versandkosten|frais de port|gastos de envío",
    r"(?:orders?|shipping|delivery) (?:over|above)|spend|save|savings?|sparen|économisez|ahorras?|deposit|pfand",
    r"(?:versand\w*|lieferung|kostenlos|livraison|envío|spedizione|frete|verzending|fra[kg]t|dostawa|doprava|доставка)"
    r"(?: \w+){0,3} (?:ab|dès|de|desde|da|vanaf|over|över|od|nad|от)|ersparnis|économie|éco.?part\w*|risparmi\w*",
    r"economi[az]e?|bespaart?|spar[ae]?|oszczędzasz|ušetříte",
    rf"экономия|скидка|kargo|members?(?: price)?|buy \d+ for|unit price|grundpreis|\d ?{_MEASURE} ?=",
    r"30 (?:days|tage\w*|jours|días|giorni|dagen|dni\w*)(?: przed obniżką)?)",
    r"送料|[运運][费費]|[节節]省|배송비|적립금?|ค่าส่ง",
    after=r"[ :：(]*$",
)
OTHER_SUM_AFTER = _any_of(
    rf"(?:/|per |pro |je |par |le |por |al |za )\W?\d* ?{_MEASURE}\b",
    r"(?:off|monthly|cashback|deposit|pfand|for members|rabatt|gespart|korting|de (?:remise|réduction|descuento))\b",
    r"(?:shipping|delivery|postage|versand)\W*$|以上|引き|할인|이상",
    before=r"\)? ?",
)
TAX = _any_of(r"\b(?:vat|tax|gst|mwst|ust|tva|iva|btw|moms|mva|alv|dph|áfa|kdv|ндс)\b|[税稅]")

GTIN_CAPTION = _any_of(
    r"(?:(?:code|código|codice|kod|cod|kód) )?(?:gtin|ean|upc|jan|isbn)(?:[- ]?(?:8|1[234]|a|code|nr|nummer|コード))?",
    r"(?:ean|gtin|upc) ?/ ?(?:ean|gtin|upc|isbn)|bar ?code|barkod|code.barres?|código de barras|штрих.?код",
    r"[条條]形?[码碼]|바코드",
)
MODEL_CAPTION = _any_of(r"mod(?:el+o?|èle)(?: ?(?:code|number|no|nr|#))?|mpn|модель|型番")
SKU_CAPTION = _any_of(
    r"sku|(?:item|product|article|part|stock) ?(?:code|number|no|#)|art(?:ikel)?\.?[- ]?(?:nr|nummer)|bestellnummer",
    r"r[ée]f(?:[ée]renc(?:e|ia))?|code (?:article|produit)|c[óo]digo(?: d\w+ produc?to)?",
    r"codice (?:articolo|prodotto)|varenummer|tuotenumero|kod produktu|kód (?:produktu|zboží)|cikkszám|cod produs",
    r"артикул|код товар[ау]|(?:ürün|stok) kodu|商品(?:番号|コード|[编編][号號])|品番|상품 ?(?:코드|번호)|mã sản phẩm",
    r"รหัสสินค้า",
)
