# An official Redis or Valkey image, with Bloomgate replacing any bundled RedisBloom:
#
#   docker build -t bloomgate .
#   docker build -t bloomgate --build-arg BASE=valkey/valkey:9.1 .
#
# BASE must be built on Debian 12 or later. The Alpine images have no glibc.
# The default is the newest minor version that the tests run on.
ARG BASE=redis:8.8

FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN make install DESTDIR=/stage

# ENTRYPOINT, CMD and USER are inherited. The base image's entrypoint still starts the server.
FROM ${BASE}
COPY --from=build /stage/usr/local/ /usr/local/
RUN rm -f /usr/local/lib/redis/modules/redisbloom.so \
 && mv /usr/local/bin/docker-entrypoint.sh /usr/local/bin/base-entrypoint.sh
COPY scripts/image/docker-entrypoint.sh /usr/local/bin/
