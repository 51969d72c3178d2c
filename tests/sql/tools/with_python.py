"""Prints what a tool sees of schema.sql. libpq's variables say where the server is."""

import asyncio
import os
import sys

URL = "postgresql://{PGUSER}@{PGHOST}:{PGPORT}/{PGDATABASE}".format(**os.environ)
ORDERS = "SELECT * FROM shop.orders ORDER BY customer"


def with_sqlalchemy(driver):
    import pandas
    import sqlalchemy

    engine = sqlalchemy.create_engine(URL.replace("postgresql", f"postgresql+{driver}"))
    print(pandas.read_sql(ORDERS, engine).drop(columns="raw").to_dict("list"))
    print(pandas.read_sql_table("customers", engine, schema="shop").to_dict("list"))
    found = sqlalchemy.inspect(engine)
    print("shop" in found.get_schema_names(), found.has_table("nowhere", "shop"))
    print(sorted(found.get_table_names("shop")), found.get_view_names("shop"))
    for table in ["customers", "orders", "Odd Name", "totals"]:
        for column in found.get_columns(table, "shop"):
            print(column["name"], repr(column["type"]), column["nullable"], column["default"])
            print(column["autoincrement"], column.get("identity"))
        print(found.get_pk_constraint(table, "shop"), found.get_foreign_keys(table, "shop"))
        print(found.get_indexes(table, "shop"), found.get_unique_constraints(table, "shop"))
        print(found.get_check_constraints(table, "shop"))
    metadata = sqlalchemy.MetaData()
    metadata.reflect(engine, schema="shop", views=True)
    customers, orders = metadata.tables["shop.customers"], metadata.tables["shop.orders"]
    joined = sqlalchemy.select(customers.c.name, orders.c.total).join(orders).order_by("name")
    with engine.connect() as connection:
        print(connection.execute(joined).all())
        connection.exec_driver_sql("SET search_path = shop")
        print(sorted(sqlalchemy.inspect(connection).get_table_names()))
        print(pandas.read_sql("customers", connection).to_dict("list"))


async def with_asyncpg():
    import asyncpg

    async with asyncpg.create_pool(URL, min_size=1, max_size=1) as pool:
        async with pool.acquire() as connection:
            await connection.execute("SET search_path = shop")
            print(await connection.fetchval("SELECT name FROM customers WHERE id = $1", 2))
        # The pool has reset the one connection.
        print(await pool.fetchval("SHOW search_path") != "shop")
        print([tuple(row) for row in await pool.fetch(ORDERS)])


def with_polars(engine):
    import polars

    frame = polars.read_database_uri(ORDERS, URL, engine=engine)
    print(frame.schema, frame.rows())


TOOLS = {
    "psycopg": lambda: with_sqlalchemy("psycopg"),
    "psycopg2": lambda: with_sqlalchemy("psycopg2"),
    "asyncpg": lambda: asyncio.run(with_asyncpg()),
    "connectorx": lambda: with_polars("connectorx"),
    "adbc": lambda: with_polars("adbc"),
}
TOOLS[sys.argv[1]]()
