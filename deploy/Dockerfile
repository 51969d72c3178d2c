# From the root of the repository:
#   docker build -f deploy/Dockerfile -t sillage .
# To pack DIR/sillage and compile nothing, add: --build-context binary=DIR

ARG BUILD_IMAGE=rust:1.95-bookworm
# Debian, or one of its kind.
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile dist --package sillage

FROM scratch AS binary
COPY --from=build /source/target/dist/sillage /sillage

FROM ${RUNTIME_IMAGE}
# With these, the Helm chart makes its Secrets.
RUN apt-get update && \
    apt-get install --yes --no-install-recommends curl jq openssl && \
    rm -rf /var/lib/apt/lists/*
# A new Docker volume takes its owner from the folder that it covers.
RUN install --directory --owner 10001 --group 10001 /var/lib/sillage /etc/sillage/tls
COPY --from=binary /sillage /usr/local/bin/sillage
USER 10001:10001
WORKDIR /var/lib/sillage
ENV SILLAGE_DATA=/var/lib/sillage/data \
    SILLAGE_LISTEN=0.0.0.0:7400 \
    SILLAGE_PEER_LISTEN=0.0.0.0:7401 \
    SILLAGE_SQL_LISTEN=0.0.0.0:7432
EXPOSE 7400 7401 7432
ENTRYPOINT ["sillage"]
CMD ["serve"]
