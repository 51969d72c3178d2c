"""Tables whose columns take PostgreSQL's own values. SQL cannot make one, so the stubs do."""

import grpc

from sillage.v1 import table_pb2, table_pb2_grpc


def mirrored(node, database, table, **types):
    columns = [
        {"name": name, "type": of, "source_type": "postgres:any"} for name, of in types.items()
    ]
    operations = [{"create_table": {"table": table, "columns": columns}}]
    with grpc.insecure_channel(node.endpoints[0], [("grpc.enable_http_proxy", 0)]) as channel:
        request = table_pb2.WriteRequest(database=database, operations=operations)
        table_pb2_grpc.TableServiceStub(channel).Write(request)
