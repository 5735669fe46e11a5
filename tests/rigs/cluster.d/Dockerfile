FROM toolcell-test:1
COPY toolcell /usr/bin/
COPY --chown=65532:65532 guests-v1 /data/cache/guests-v1
COPY ca-certificates.crt /etc/ssl/certs/
CMD ["sleep", "infinity"]
