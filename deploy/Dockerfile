# UNTESTED: no container engine has built or run this.
#
# Build it in an unpacked release archive (see docs/installing.md):
#
#   docker build --tag weir --file deploy/Dockerfile .

# Its glibc must be no older than the archive's REQUIREMENTS file says.
FROM debian:13-slim

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/weir weir \
    && install -d -o 10001 -g 10001 /var/lib/weir

COPY lib /opt/weir/lib
COPY bin /opt/weir/bin
COPY licences /opt/weir/licences
COPY LICENSE /opt/weir/

ENV PATH=/opt/weir/bin:$PATH HOME=/var/lib/weir
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The data folder is weir-data/ in it.
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
EXPOSE 7700

ENTRYPOINT ["weir"]
# Mount the certificate and its key there.
CMD ["serve", "--listen", "0.0.0.0:7700", "--tls-cert", "/etc/weir/tls/tls.crt", "--tls-key", "/etc/weir/tls/tls.key"]
