# From the root of the source: docker build -f deploy/Dockerfile -t metroline:local .

# PyPI's confluent-kafka has no Kerberos, and Debian's librdkafka is too old, so both are compiled.
# Confluent ships librdkafka's source in its client for JavaScript.
FROM node:22-bookworm-slim AS source
WORKDIR /src
RUN archive="$(npm pack --silent @confluentinc/kafka-javascript@1.11.1)" \
 && echo "9cd471605c9704625581c3b71d56d0d2af20793ef0d51a9a79549b654332716b  $archive" > sum \
 && sha256sum --check sum \
 && tar xf "$archive" --no-same-owner package/deps/librdkafka


FROM python:3.11-slim-bookworm AS build
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      build-essential libcurl4-openssl-dev libsasl2-dev libssl-dev libzstd-dev zlib1g-dev \
 && rm -rf /var/lib/apt/lists/*

COPY --from=source /src/package/deps/librdkafka /src/librdkafka
WORKDIR /src/librdkafka
ARG LIBRDKAFKA_OPTIONS=""
# hadolint ignore=SC2086
RUN ./configure --prefix=/opt/metroline --enable-gssapi --enable-ssl --enable-zstd --enable-zlib \
      --enable-curl --disable-lz4-ext --disable-debug-symbols $LIBRDKAFKA_OPTIONS \
 && make mklove-check \
 && make -j"$(nproc)" -C src \
 && make -C src install \
 && rm /opt/metroline/lib/*.a
RUN python3 -m venv /opt/metroline \
 && CFLAGS="-O2 -I/opt/metroline/include" \
    LDFLAGS="-L/opt/metroline/lib -Wl,-rpath,/opt/metroline/lib" \
    /opt/metroline/bin/pip install --no-cache-dir --no-binary confluent-kafka 'confluent-kafka==2.16.*'

WORKDIR /src/metroline
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY app app
COPY agents agents
COPY tables tables
RUN /opt/metroline/bin/pip install --no-cache-dir '.[alerts,email,mqtt,opcua,postgresql,protobuf,sftp,tracing]' \
 && mkdir -m 775 /data


FROM python:3.11-slim-bookworm
# hadolint ignore=DL3008
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates krb5-user libcurl4 libsasl2-2 libsasl2-modules-gssapi-mit libssl3 libzstd1 tini zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --home-dir /tmp --no-create-home metroline

COPY --from=build /opt/metroline /opt/metroline
COPY --from=build --chown=10001:0 /data /data
ENV PATH=/opt/metroline/bin:$PATH HOME=/tmp
RUN python -c "import confluent_kafka as k; k.Producer({'builtin.features': 'sasl_gssapi,oidc,zstd,ssl'})"

USER 10001
WORKDIR /project
EXPOSE 6066
# As process 1, Python would not hear a SIGTERM that comes while it is starting.
ENTRYPOINT ["tini", "--"]
CMD ["metroline", "worker"]
