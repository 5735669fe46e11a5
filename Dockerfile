# ARCHIVE is the path of a release archive in this folder. Without it, toolcell is built from source.
ARG ARCHIVE
ARG BASE=debian:bookworm-slim
# An archive only has to be unpacked, which the base image can do.
ARG BUILDER=${ARCHIVE:+$BASE}

FROM ${BUILDER:-rust:1.95-bookworm} AS build
ARG ARCHIVE
ARG PROFILE=release
WORKDIR /source
COPY . .
RUN set -e; mkdir /release; \
    if [ -n "$ARCHIVE" ]; then \
        tar -xzf "$ARCHIVE" -C /release --strip-components=1; \
    else \
        cargo install --locked --profile "$PROFILE" --path host/toolcell --root /usr/local; \
        cp -RL /usr/local/bin/toolcell LICENSE host/python/notices /release; \
        mkdir -p /release/notices/crates; \
        python3 .ci/release/notices.py "$(rustc --print host-tuple)" >/release/notices/crates/NOTICE.txt; \
    fi

FROM $BASE
# Packages by name and checks need uv and ty, which pip installs on first use.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-pip && \
    rm -r /var/lib/apt/lists
COPY --from=build /release/toolcell /usr/local/bin/
COPY --from=build /release/LICENSE /usr/share/doc/toolcell/
COPY --from=build /release/notices /usr/share/doc/toolcell/notices
ENV TOOLCELL_HOME=/data/home TOOLCELL_CACHE=/data/cache
RUN install --directory --owner 65532 --group 65532 /data /data/home
USER 65532:65532
# The guests are compiled here, so that a container does not begin with that.
RUN toolcell run --journal=false -c 0 && toolcell run --journal=false --lang javascript -c 0
EXPOSE 8722
ENTRYPOINT ["toolcell"]
CMD ["serve", "--listen", "0.0.0.0:8722"]
