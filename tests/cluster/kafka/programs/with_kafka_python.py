"""A member of a group."""

import sys

from kafka import KafkaConsumer

servers, group, topic, *login = sys.argv[1:]
security = {}
if login:
    names = ["ssl_cafile", "sasl_mechanism", "sasl_plain_username", "sasl_plain_password"]
    security = dict(zip(names, login, strict=True)) | {"security_protocol": "SASL_SSL"}

consumer = KafkaConsumer(
    topic,
    bootstrap_servers=servers.split(","),
    group_id=group,
    auto_offset_reset="earliest",
    auto_commit_interval_ms=200,
    session_timeout_ms=6000,
    heartbeat_interval_ms=500,
    **security,
)
# A leader of release 3.0 that joins again for new metadata stalls if a poll times out meanwhile.
# The iterator has no timeout.
for record in consumer:
    sys.stdout.write(f"{record.partition} {record.offset} {record.key.decode()}\n")
    sys.stdout.flush()
