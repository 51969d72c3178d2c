// The connection and the login, from the variables of the command line.

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { credentials, loadPackageDefinition, Metadata } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import type { ProtoGrpcType } from "./generated/consumer.js";

// One change can be far larger than gRPC's usual 4 MiB.
const RECEIVE_BYTES = 144 << 20;

function setting(name: string): string | undefined {
  return process.env[`SILLAGE_${name}`] || undefined;
}

function pem(name: string): Buffer | null {
  const path = setting(name);
  return path ? readFileSync(path) : null;
}

/** Takes the first endpoint, as any node takes any call. */
export function connect() {
  // These are the options that the types were generated with. A 64-bit integer is exact as text.
  const protos = loadSync("sillage/v1/consumer.proto", {
    includeDirs: [fileURLToPath(new URL("../../../proto", import.meta.url))],
    longs: String,
    enums: String,
    defaults: true,
    oneofs: true,
  });
  const api = (loadPackageDefinition(protos) as unknown as ProtoGrpcType).sillage.v1;
  const endpoint = setting("ENDPOINTS")?.split(",")[0] ?? "127.0.0.1:7400";
  const security =
    endpoint.startsWith("https://") || setting("TLS_CA")
      ? credentials.createSsl(pem("TLS_CA"), pem("TLS_KEY"), pem("TLS_CERT"))
      : credentials.createInsecure();
  return new api.ConsumerService(endpoint.replace(/^https?:\/\//, ""), security, {
    "grpc.max_receive_message_length": RECEIVE_BYTES,
  });
}

export function login(): Metadata {
  const [token, password] = [setting("TOKEN"), setting("PASSWORD")];
  const metadata = new Metadata();
  if (token) {
    metadata.set("authorization", `Bearer ${token}`);
  } else if (password) {
    const pair = Buffer.from(`${setting("USER") ?? "admin"}:${password}`);
    metadata.set("authorization", `Basic ${pair.toString("base64")}`);
  }
  return metadata;
}
