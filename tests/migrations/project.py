"""A Django project of well-known apps, whose migrations are applied one at a time."""

from collections.abc import Iterator
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

CONTRIB = ["admin", "auth", "contenttypes", "flatpages", "redirects", "sessions", "sites"]
OTHERS = [
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "django_celery_beat",
    "django_celery_results",
    "oauth2_provider",
]


def migrate(url: str) -> Iterator[str]:
    """Gives the name of each migration once it has committed."""
    parts = urlsplit(url)
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": parts.hostname,
        "PORT": parts.port,
        "USER": parts.username,
        "NAME": parts.path[1:],
        "OPTIONS": {"options": "-c lock_timeout=10s"},
    }
    settings.configure(
        DATABASES={"default": database},
        INSTALLED_APPS=[f"django.contrib.{app}" for app in CONTRIB] + OTHERS,
        MIDDLEWARE=["allauth.account.middleware.AccountMiddleware"],
        # One migration hashes a value of each row, and the default hasher is slow on purpose.
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        SECRET_KEY="test",
        SITE_ID=1,
    )
    django.setup()
    executor = MigrationExecutor(connection)
    state = executor.loader.project_state(nodes=[])
    for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes()):
        state = executor.apply_migration(state, migration)
        yield str(migration)
    connection.close()
