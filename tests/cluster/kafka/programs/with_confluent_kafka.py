"""A member of a group, whose partitions are handed over cooperatively."""

import sys

from confluent_kafka import Consumer

servers, group, topic, *login = sys.argv[1:]
settings = {
    "bootstrap.servers": servers,
    "group.id": group,
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": 200,
    "enable.auto.offset.store": False,
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 500,
    "partition.assignment.strategy": "cooperative-sticky",
}
if login:
    names = ["ssl.ca.location", "sasl.mechanism", "sasl.username", "sasl.password"]
    settings |= dict(zip(names, login, strict=True)) | {"security.protocol": "SASL_SSL"}

consumer = Consumer(settings)
consumer.subscribe([topic])
while True:
    if (record := consumer.poll(1)) is not None:
        if record.error():
            sys.exit(str(record.error()))
        sys.stdout.write(f"{record.partition()} {record.offset()} {record.key().decode()}\n")
        sys.stdout.flush()
        consumer.store_offsets(record)
