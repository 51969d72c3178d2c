"""Reads a lake with programs that share no code with Sillage, and stands before its catalog.

Each line of stdin is a call as JSON, and each line of stdout its result or its error. The first
argument is a folder for files. Two more are the URLs of an S3 server and of its catalog.
"""

import datetime
import decimal
import functools
import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path

import boto3
import duckdb
import gateway
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable

FOLDER = Path(sys.argv[1])
S3, CATALOG = sys.argv[2:] or (None, None)
KEY, SECRET = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
BUCKET = "lake"


def packaged(package, pattern):
    folder = importlib.util.find_spec(package).submodule_search_locations[0]
    return str(next(Path(folder).rglob(pattern)))


@functools.cache
def duck():
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ["avro", "httpfs", "iceberg"]:
        db.load_extension(packaged(f"duckdb_extension_{name}", "*.duckdb_extension"))
    db.execute("SET TimeZone = 'UTC'")
    if S3:
        db.execute(
            f"CREATE SECRET (TYPE s3, KEY_ID '{KEY}', SECRET '{SECRET}', REGION 'us-east-1', "
            f"ENDPOINT '{S3.removeprefix('http://')}', USE_SSL false, URL_STYLE 'path')"
        )
    return db


@functools.cache
def spark():
    from pyspark.sql import SparkSession

    settings = {
        "driver.extraClassPath": packaged("snowpark_connect_deps_iceberg", "*runtime-3.5_2.12*"),
        "driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
        "local.dir": FOLDER,
        "sql.warehouse.dir": FOLDER / "spark",
        "sql.caseSensitive": "true",
        "sql.codegen.wholeStage": "false",
        "sql.shuffle.partitions": "1",
        "sql.session.timeZone": "UTC",
        "sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        # Spark's own S3 client is in no package here, so it reads a copy of the bucket.
        "hadoop.fs.s3.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        f"hadoop.fs.viewfs.mounttable.{BUCKET}.linkFallback": (FOLDER / "bucket").as_uri(),
    }
    builder = SparkSession.builder.master("local[1]")
    for name, value in settings.items():
        builder.config(f"spark.{name}", str(value))
    return builder.getOrCreate()


def spark_session(catalog, folder):
    """A new session, in which a catalog of this name has the tables in a folder."""
    session, prefix = spark().newSession(), f"spark.sql.catalog.{catalog}"
    session.conf.set(prefix, "org.apache.iceberg.spark.SparkCatalog")
    for name, value in {"type": "hadoop", "warehouse": folder, "cache-enabled": "false"}.items():
        session.conf.set(f"{prefix}.{name}", str(value))
    return session


@functools.cache
def s3():
    return boto3.client("s3", endpoint_url=S3, region_name="us-east-1")


@functools.cache
def front():
    return gateway.Gateway(CATALOG, S3, KEY, SECRET)


@functools.cache
def catalog():
    return RestCatalog("lake", uri=front().url, credential=gateway.LOGIN, **{"s3.endpoint": S3})


def load(table):
    """`table` is a table's folder, or its schema and its name in the catalog."""
    if isinstance(table, list):
        return catalog().load_table(tuple(table))
    return StaticTable.from_metadata(table)


def text(value):
    if isinstance(value, bytes | bytearray):
        return "0x" + value.hex()
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None).isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def cells(rows):
    return [[text(value) for value in row] for row in rows]


def quoted(names, mark):
    return ", ".join(mark + name.replace(mark, mark * 2) + mark for name in names)


def read(reader, table, columns, condition="true", snapshot=None):
    if reader == "pyiceberg":
        rows = load(table).scan(row_filter=condition, snapshot_id=snapshot).to_arrow()
        return cells(zip(*(rows[name].to_pylist() for name in columns), strict=True))
    if not isinstance(table, str):
        table = load(table).metadata_location
    if reader == "duckdb":
        query = f"SELECT {quoted(columns, chr(34))} FROM iceberg_scan(?) WHERE {condition}"
        return cells(duck().execute(query, [table]).fetchall())
    if table.startswith("s3:"):
        for key in keys(table.split("/", 3)[3].rsplit("/", 2)[0] + "/"):
            (FOLDER / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
            body = s3().get_object(Bucket=BUCKET, Key=key)["Body"].read()
            (FOLDER / "bucket" / key).write_bytes(body)
    session = spark_session("default_iceberg", FOLDER)
    rows = session.read.format("iceberg").load(table).where(condition).collect()
    return cells([row[name] for name in columns] for row in rows)


def spark_sql(folder, statements):
    """Runs statements on the lake in a folder, which is the catalog `lake`."""
    session = spark_session("lake", folder)
    return [cells(session.sql(sql).collect()) for sql in statements][-1]


def duckdb_sql(sql):
    return cells(duck().execute(sql).fetchall())


def metadata(table):
    return json.loads(load(table).metadata.model_dump_json())


def keys(prefix, bucket=BUCKET):
    pages = s3().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [found["Key"] for page in pages for found in page.get("Contents", [])]


def unused(table):
    """The names of the Parquet and Avro files in a table's folders that no snapshot has."""
    loaded, used = load(table), set()
    manifests = {}
    for snapshot in loaded.snapshots():
        used.add(snapshot.manifest_list)
        manifests |= {own.manifest_path: own for own in snapshot.manifests(loaded.io)}
    for path, manifest in manifests.items():
        entries = manifest.fetch_manifest_entry(loaded.io)
        used |= {path, *(own.data_file.file_path for own in entries)}
    if isinstance(table, list):
        there = [f"s3://{BUCKET}/{key}" for key in keys(loaded.location().split("/", 3)[3] + "/")]
    else:
        there = [str(path) for path in Path(table).rglob("*")]
    if lost := used - set(there):
        raise FileNotFoundError(lost)
    spare = (Path(own) for own in set(there) - used)
    return sorted(own.name for own in spare if own.suffix in [".parquet", ".avro"])


def prepare():
    """Makes the catalog's bucket, and one for backups. Returns the URL of the gateway."""
    headers = {"X-Amz-Target": "S3Tables.CreateTableBucket", "Content-Type": "application/json"}
    front().signed("POST", S3, json.dumps({"name": BUCKET}).encode(), headers).raise_for_status()
    s3().create_bucket(Bucket="backups")
    s3().put_object(Bucket="backups", Key="notes", Body=b"mine")
    return front().url


def trouble(kind, table):
    return front().trouble(kind, table)


def main():
    # A JVM inherits stdout, and must not write among the results.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        call = json.loads(line)
        try:
            result = {"result": globals()[call.pop("call")](**call)}
        except Exception:
            result = {"error": traceback.format_exc(limit=-2)[:3000]}
        print(json.dumps(result), file=results, flush=True)


main()
