"""A django-oscar shop on loopback, with Oscar's own views and templates. It runs in Oscar's Python.

Usage: oscar_shop.py DATABASE PORT. It prints its port. Each line of its input is then a day's orders as JSON, and it
answers each with the products as its database has them.
"""

import json
import re
import sys
import threading
import time
import warnings
from decimal import Decimal
from email.utils import formatdate
from itertools import count
from socketserver import ThreadingMixIn
from types import SimpleNamespace
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import django
import oscar
import oscar.defaults
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse

TRADE_SHARE = Decimal("0.8")
MAINTENANCE = "<html><head><title>Stocktaking</title></head><body><h1>We open again at noon</h1></body></html>"

# What each fault does to Oscar's pages: a pattern of paths, a pattern in the page, and what takes its place.
REWRITES = {
    "lost pager": [("", r'<ul class="pagination.*?</ul>', "")],
    "bare category": [("/category/pans", r'<form method="get">.*</section>', "")],
    "renamed class": [("", r'class="instock ', 'class="is-available ')],
    "redesign": [("", r'<p class="price_color">(.*?)</p>', r'<div class="cost"><span class="amount">\1</span></div>')],
}

today = SimpleNamespace(days_ahead=0, faults=[], signed_in_pages=count(), product_pages={})
urlpatterns = []


def faults(get_response):
    """Middleware that breaks the shop as the day's orders say, and dates each answer by the simulated clock."""

    def product_page(request):
        """Two sources ask for each, and drawing them is most of the fortnight's work."""
        if request.path not in today.product_pages:
            today.product_pages[request.path] = get_response(request)
        drawn = today.product_pages[request.path]
        return HttpResponse(drawn.content, status=drawn.status_code, headers=drawn.headers)

    def answer(request):
        if "maintenance 503" in today.faults:
            return HttpResponse(MAINTENANCE, status=503)
        if "maintenance 200" in today.faults:
            return HttpResponse(MAINTENANCE)
        is_public_product = re.fullmatch(r"/catalogue/[^/]+/", request.path) and "sessionid" not in request.COOKIES
        response = product_page(request) if is_public_product else get_response(request)
        for fault in today.faults:
            for path, old, new in REWRITES.get(fault, []):
                if re.search(path, request.path):
                    response.content = re.sub(old, new, response.content.decode(), flags=re.DOTALL)
        return response

    def dated(request):
        response = answer(request)
        response["Date"] = formatdate(time.time() + today.days_ahead * 86400, usegmt=True)
        return response

    return dated


def trade_prices(get_response):
    """Middleware that gives signed-in customers a discount, and can end their sessions in the middle of a crawl."""
    from django.contrib.sessions.models import Session
    from oscar.apps.partner.prices import FixedPrice
    from oscar.apps.partner.strategy import Default

    class Trade(Default):
        def pricing_policy(self, product, stockrecord):
            return FixedPrice(stockrecord.price_currency, stockrecord.price * TRADE_SHARE, tax=Decimal(0))

    def answer(request):
        if request.user.is_authenticated:
            request.strategy = Trade(request)
            if "session expires" in today.faults and next(today.signed_in_pages) == 3:
                Session.objects.all().delete()
        return get_response(request)

    return answer


class Thumbnailer:
    """The shop has no pictures to scale."""

    def generate_thumbnail(self, source, **options):
        return SimpleNamespace(url="/static/oscar/img/image_not_found.jpg")


def configure(database):
    processors = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
        "oscar.apps.search.context_processors.search_form",
        "oscar.core.context_processors.metadata",
    ]
    defaults = {name: value for name, value in vars(oscar.defaults).items() if name.isupper()}
    ours = {
        "SECRET_KEY": "a shop for practice",
        "ALLOWED_HOSTS": ["127.0.0.1"],
        "SITE_ID": 1,
        "ROOT_URLCONF": __name__,
        "STATIC_URL": "/static/",
        "INSTALLED_APPS": oscar.INSTALLED_APPS,
        "DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        "HAYSTACK_CONNECTIONS": {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}},
        "EMAIL_BACKEND": "django.core.mail.backends.dummy.EmailBackend",
        "PASSWORD_HASHERS": ["django.contrib.auth.hashers.MD5PasswordHasher"],
        "AUTHENTICATION_BACKENDS": ["oscar.apps.customer.auth_backends.EmailBackend"],
        "MIDDLEWARE": [
            f"{__name__}.faults",
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            "oscar.apps.basket.middleware.BasketMiddleware",
            f"{__name__}.trade_prices",
        ],
        "TEMPLATES": [
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
        "DEBUG_PROPAGATE_EXCEPTIONS": True,
        "OSCAR_PRODUCTS_PER_PAGE": 8,
        "OSCAR_THUMBNAILER": f"{__name__}.Thumbnailer",
    }
    settings.configure(**defaults | ours)
    django.setup()


def open_shop():
    from django.apps import apps
    from django.contrib.auth.models import User
    from django.urls import include, path
    from haystack.query import SearchQuerySet
    from oscar.apps.catalogue.models import Product
    from oscar.apps.search.forms import BrowseCategoryForm

    class Listing(list):
        """Haystack's simple backend cannot filter, so the lists come from the database."""

        query = SearchQuerySet().query
        facet_counts = dict

    def search(form):
        products = Product.objects.browsable().order_by("-pk")
        if hasattr(form, "categories"):
            products = products.filter(categories__in=form.categories)
        return Listing(SimpleNamespace(object=product) for product in products)

    BrowseCategoryForm.search = search
    # Making the tables straight from the models spares a minute of migrations.
    settings.MIGRATION_MODULES = {app.label: None for app in apps.get_app_configs()}
    call_command("migrate", run_syncdb=True, verbosity=0)
    User.objects.create_user("buyer", "buyer@shop.example", "copper-kettle-9")
    urlpatterns.append(path("i18n/", include("django.conf.urls.i18n")))
    urlpatterns.append(path("", include(apps.get_app_config("oscar").urls[0])))


def add(number, title, category, cents):
    from oscar.apps.catalogue.categories import create_from_breadcrumbs
    from oscar.apps.catalogue.models import Product, ProductClass
    from oscar.apps.partner.models import Partner

    kind, _ = ProductClass.objects.get_or_create(name="Kitchenware")
    partner, _ = Partner.objects.get_or_create(name="Warehouse")
    product = Product.objects.create(
        pk=number, title=title, upc=f"KW{number:04}", product_class=kind, description=f"A {title.lower()} to last."
    )
    product.categories.add(create_from_breadcrumbs(category))
    product.stockrecords.create(partner=partner, partner_sku=product.upc, price=Decimal(cents) / 100, num_in_stock=9)


def edit(number, cents=None, stock=None, **columns):
    from oscar.apps.catalogue.models import Product
    from oscar.apps.partner.models import StockRecord

    Product.objects.filter(pk=number).update(**columns)
    record = StockRecord.objects.filter(product=number)
    if cents is not None:
        record.update(price=Decimal(cents) / 100)
    if stock is not None:
        record.update(num_in_stock=stock)


def products():
    from oscar.apps.partner.models import StockRecord

    return [
        {
            "number": record.product.pk,
            "title": record.product.title,
            "category": record.product.categories.get().name,
            "price_cents": int(record.price * 100),
            "trade_cents": int(record.price * TRADE_SHARE * 100),
            "in_stock": record.num_in_stock > 0,
            "availability": "InStock" if record.num_in_stock else "OutOfStock",
            "listed": record.product.is_public,
        }
        for record in StockRecord.objects.select_related("product")
    ]


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *args):
        pass


def main(database, port):
    warnings.filterwarnings("ignore", "update is not implemented")  # The simple backend keeps no index.
    configure(database)
    open_shop()
    server = make_server("127.0.0.1", int(port), get_wsgi_application(), Server, QuietHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for line in sys.stdin:
        orders = json.loads(line)
        today.days_ahead, today.faults = orders["days_ahead"], orders["faults"]
        today.signed_in_pages, today.product_pages = count(), {}
        for product in orders["add"]:
            add(*product)
        for number, columns in orders["edit"].items():
            edit(int(number), **columns)
        print(json.dumps(products()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
