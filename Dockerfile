FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path host/toolcell --root /usr/local

FROM debian:bookworm-slim
# Packages by name and checks need uv and ty, which pip installs on first use.
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip && rm -r /var/lib/apt/lists
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/toolcell /usr/local/bin/
COPY LICENSE guest-sdk/javascript/dist/NOTICE.txt guest-sdk/python/dist/NOTICE.md /usr/share/doc/toolcell/
COPY guest-sdk/python/dist/licenses /usr/share/doc/toolcell/licenses
ENV TOOLCELL_HOME=/data/home TOOLCELL_CACHE=/data/cache
RUN install --directory --owner 65532 --group 65532 /data /data/home
USER 65532:65532
# So that a container does not begin by compiling the guests.
RUN toolcell run --journal=false -c 0 && toolcell run --journal=false --lang javascript -c 0
ENTRYPOINT ["toolcell"]
CMD ["serve", "--listen", "0.0.0.0:8722"]
